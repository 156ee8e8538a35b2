module example.com/dreamd/examples

go 1.26.0

require (
	example.com/dreamd v0.0.0
	github.com/openai/openai-go/v3 v3.111.0
	github.com/tidwall/gjson v1.22.1
	google.golang.org/grpc v1.86.0
)

require (
	github.com/coder/websocket v1.8.15 // indirect
	github.com/tidwall/match v1.2.2 // indirect
	github.com/tidwall/pretty v1.3.2 // indirect
	github.com/tidwall/sjson v1.2.5 // indirect
	golang.org/x/net v0.62.0 // indirect
	golang.org/x/sys v0.49.0 // indirect
	golang.org/x/text v0.43.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260921155816-b14227669459 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace example.com/dreamd => ../

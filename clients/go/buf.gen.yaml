# The plugins' versions are pinned in tools/go.mod.
version: v2
clean: true
plugins:
  - local: [go, -C, tools, tool, protoc-gen-go]
    out: gen
    opt: module=example.com/dreamd/gen
  - local: [go, -C, tools, tool, protoc-gen-go-grpc]
    out: gen
    opt: module=example.com/dreamd/gen

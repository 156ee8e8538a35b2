package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"example.com/dreamd"
	pb "example.com/dreamd/gen/dreamdv1"
	"example.com/dreamd/internal/sidecar"
)

// With these, nothing is compacted, so the whole session is in each context.
var uncompacted = []dreamd.SessionOption{dreamd.WithMaxContextTokens(10_000_000), dreamd.WithWindowTokens(5_000_000)}

func round(output string) []json.RawMessage {
	return []json.RawMessage{
		[]byte(`{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"read","arguments":"{}"}}]}`),
		fmt.Appendf(nil, `{"role":"tool","tool_call_id":"c","content":%q}`, output),
	}
}

func grow(b *testing.B, session *dreamd.Session, tokens int64) *dreamd.Context {
	long := round(strings.Repeat("the total is price times count\n", 70))
	prompt, err := session.Append(b.Context(), openai.UserMessage("Read every file."))
	for err == nil && prompt.Usage.ContextTokens < tokens {
		prompt, err = session.Append(b.Context(), slices.Repeat(long, 1+int(tokens/20_000)))
	}
	check(b, err)
	return prompt
}

// BenchmarkStep times the append of one tool round, on SQLite. Each step lengthens the session, so give a fixed count:
//
//	go test ./toolloop -run '^$' -bench Step -benchtime 100x -count 5
func BenchmarkStep(b *testing.B) {
	address := sidecar.StartFor(b, "--store", filepath.Join(b.TempDir(), "dreamd.db")).Address
	client, err := dreamd.NewClient(dreamd.WithAddress(address))
	check(b, err)
	defer client.Close()
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(b, err)
	defer connection.Close()
	stub, step, sessions := pb.NewMemoryServiceClient(connection), round("done"), 0

	for _, tokens := range []int64{1_000, 200_000} {
		run := func(name string, take func(*testing.B, *dreamd.Session, *dreamd.Context) error) {
			b.Run(fmt.Sprintf("tokens=%d/%s", tokens, name), func(b *testing.B) {
				sessions++
				session := client.Session(fmt.Sprint(sessions), uncompacted...)
				prompt := grow(b, session, tokens)
				b.ReportAllocs()
				for b.Loop() {
					check(b, take(b, session, prompt))
				}
			})
		}
		run("bare stub", func(b *testing.B, session *dreamd.Session, prompt *dreamd.Context) error {
			response, err := stub.AppendMessage(b.Context(), &pb.AppendMessageRequest{
				SessionId: session.ID(), Cursor: prompt.Cursor, ReturnContext: true, RequestId: prompt.Cursor,
				Messages: []*pb.Message{{Json: string(step[0])}, {Json: string(step[1])}},
			})
			prompt.Cursor = response.GetContext().GetCursor()
			return err
		})
		run("client", func(b *testing.B, session *dreamd.Session, _ *dreamd.Context) error {
			_, err := session.Append(b.Context(), step)
			return err
		})
		run("new session object", func(b *testing.B, session *dreamd.Session, _ *dreamd.Context) error {
			_, err := client.Session(session.ID()).Append(b.Context(), step)
			return err
		})
		run("then As", func(_ *testing.B, _ *dreamd.Session, prompt *dreamd.Context) error {
			dreamd.As(prompt.Messages, param.Override[openai.ChatCompletionMessageParamUnion])
			return nil
		})
		run("or Unmarshal in place of As", func(_ *testing.B, _ *dreamd.Session, prompt *dreamd.Context) error {
			for _, message := range prompt.Messages {
				if err := json.Unmarshal([]byte(message.JSON), new(openai.ChatCompletionMessageParamUnion)); err != nil {
					return err
				}
			}
			return nil
		})
		run("then the SDK's marshalling", func(_ *testing.B, _ *dreamd.Session, prompt *dreamd.Context) error {
			messages := dreamd.As(prompt.Messages, param.Override[openai.ChatCompletionMessageParamUnion])
			_, err := openai.ChatCompletionNewParams{Messages: messages}.MarshalJSON()
			return err
		})
	}
}

package dreamd

import (
	"context"
	_ "embed"
	"encoding/json"
	"strings"

	pb "example.com/dreamd/gen/dreamdv1"
)

// RecallToolName is the name by which a model calls the tool of [RecallTool].
const RecallToolName = "recall"

//go:embed recall_tool.json
var recallTools []byte // written by `make proto`

// RecallTool returns the definition of a tool with which a model gets back anything that its memory or a shortened
// output points to. Answer its calls with [Session.Recall].
func RecallTool(format Format) json.RawMessage {
	return recallTool(format, "")
}

// RecallToolAcross is [RecallTool] for calls that [Session.RecallAcross] answers. It tells the model of other sessions.
func RecallToolAcross(format Format) json.RawMessage {
	return recallTool(format, "_across_sessions")
}

func recallTool(format Format, variant string) json.RawMessage {
	var byName map[string]json.RawMessage
	json.Unmarshal(recallTools, &byName)
	tool, known := byName[strings.ToLower(strings.TrimPrefix(format.String(), "FORMAT_"))+variant]
	if !known {
		return byName["openai_chat"+variant]
	}
	return tool
}

// Recall answers a call of the recall tool, given the arguments as the model wrote them. The model's mistakes get a
// text that helps it on. An error, such as an outage, is the application's to handle.
func (s *Session) Recall(ctx context.Context, arguments string) (string, error) {
	return s.RecallAcross(ctx, arguments, nil)
}

// RecallAcross is [Session.Recall], but the model can also search and read the sessions that have all of these labels.
// With no labels it reaches no other session.
func (s *Session) RecallAcross(ctx context.Context, arguments string, labels map[string]string) (string, error) {
	request := &pb.RecallRequest{SessionId: s.id, Arguments: validText(arguments), Labels: labels}
	response, err := call(ctx, s.client, s.client.service.Recall, request)
	return response.GetText(), s.notice(err)
}

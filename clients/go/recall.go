package dreamd

import (
	"context"
	_ "embed"
	"encoding/json"
	"strings"

	pb "dreamd/gen/dreamdv1"
)

// RecallToolName is the name by which a model calls the tool of [RecallTool].
const RecallToolName = "recall"

//go:embed recall_tool.json
var recallTools []byte // written by `make proto`

// RecallTool returns the definition of a tool with which a model gets back anything that its memory or a shortened
// output points to. Answer its calls with [Session.Recall].
func RecallTool(format Format) json.RawMessage {
	var byFormat map[string]json.RawMessage
	json.Unmarshal(recallTools, &byFormat)
	tool, known := byFormat[strings.ToLower(strings.TrimPrefix(format.String(), "FORMAT_"))]
	if !known {
		return byFormat["openai_chat"]
	}
	return tool
}

// Recall answers a call of the recall tool, given the arguments as the model wrote them. The model's mistakes get a
// text that helps it on. An error, such as an outage, is the application's to handle.
func (s *Session) Recall(ctx context.Context, arguments string) (string, error) {
	request := &pb.RecallRequest{SessionId: s.id, Arguments: validText(arguments)}
	response, err := call(ctx, s.client, s.client.service.Recall, request)
	return response.GetText(), s.notice(err)
}

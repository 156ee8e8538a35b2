package dreamd

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"unicode/utf8"

	pb "example.com/dreamd/gen/dreamdv1"
)

// encodeAll takes one message, a slice of them, or nil.
func encodeAll(messages any) ([]*pb.Message, error) {
	if messages == nil {
		return nil, nil
	}
	list := reflect.ValueOf(messages)
	if !isList(messages) {
		list = reflect.ValueOf([]any{messages})
	}
	encoded := make([]*pb.Message, list.Len())
	for at := range encoded {
		var err error
		if encoded[at], err = encode(list.Index(at).Interface(), at+1); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

func isList(value any) bool {
	kind := reflect.TypeOf(value)
	return kind != nil && kind.Kind() == reflect.Slice && kind.Elem().Kind() != reflect.Uint8
}

func isText(value any) bool { return reflect.ValueOf(value).Kind() == reflect.String }

func validText(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func encode(message any, number int) (*pb.Message, error) {
	text, err := jsonOf(message)
	_, isResponse := message.(sdkResponse)
	_, isOfAStream := message.(interface{ Next() bool })
	if isResponse {
		text, isOfAStream = wholeResponse(text)
	}
	switch {
	case isOfAStream:
		return nil, invalid("message %d (a %T) is a stream or a piece of one; give the ChatCompletionAccumulator, "+
			"the response.completed event, or the Message that Accumulate filled", number, message)
	case err != nil:
		return nil, invalid("message %d cannot be written as JSON: %v", number, err)
	case !strings.HasPrefix(strings.TrimSpace(text), "{"):
		return nil, invalid("message %d (a %T) is not a JSON object; give a struct, a map, an SDK's message or a json.RawMessage",
			number, message)
	case !utf8.ValidString(text):
		return nil, invalid("message %d is not valid UTF-8", number)
	}
	return &pb.Message{Json: text, IsResponse: isResponse}, nil
}

var eventType = regexp.MustCompile(`^(response\.|content_block_|message_(start|delta|stop)$)`)

// wholeResponse takes the response out of a stream's final event, and tells its other events from a reply.
func wholeResponse(text string) (response string, isPiece bool) {
	var event struct {
		Type, Object string
		Response     json.RawMessage
	}
	json.Unmarshal([]byte(text), &event) // whatever does not fit is no event
	if event.Type == "response.completed" || event.Type == "response.incomplete" {
		return string(event.Response), false
	}
	return text, event.Object == "chat.completion.chunk" || eventType.MatchString(event.Type)
}

func jsonOf(message any) (string, error) {
	if value := reflect.ValueOf(message); value.Kind() == reflect.Pointer && value.IsNil() {
		return "", errors.New("it is a nil pointer")
	}
	switch message := message.(type) {
	case json.RawMessage:
		return string(message), nil
	case Message:
		return message.JSON, nil
	case sdkResponse:
		return responseJSON(message)
	}
	return marshal(message)
}

// sdkResponse is an SDK's response, or a part of one.
type sdkResponse interface{ RawJSON() string }

// responseJSON prefers what the SDK received, which also has the fields that the SDK does not know. That is out of date
// for a value that was edited since, or put together from a stream.
func responseJSON(response sdkResponse) (string, error) {
	now, err := marshal(response)
	unedited := reflect.New(reflect.TypeOf(response)).Interface()
	if json.Unmarshal([]byte(response.RawJSON()), unedited) == nil {
		if then, _ := marshal(unedited); then == now {
			return response.RawJSON(), nil
		}
	}
	toParam := reflect.ValueOf(response).MethodByName("ToParam") // each type's has another result, so no interface names it
	if toParam.IsValid() && toParam.Type().NumIn() == 0 && toParam.Type().NumOut() == 1 {
		message, err := marshal(toParam.Call(nil)[0].Interface())
		return withUsage(message, now), err
	}
	return now, err
}

// withUsage makes Anthropic's message a whole response again, since ToParam drops the usage.
func withUsage(message, response string) string {
	var whole struct{ Model, Usage json.RawMessage }
	fields, isObject := strings.CutPrefix(message, "{")
	if json.Unmarshal([]byte(response), &whole) != nil || whole.Model == nil || whole.Usage == nil || !isObject {
		return message
	}
	return fmt.Sprintf(`{"type":"message","model":%s,"usage":%s,%s`, whole.Model, whole.Usage, fields)
}

func marshal(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n"), err
}

func decodeAll(messages []*pb.Message) []Message {
	decoded := make([]Message, len(messages))
	for at, message := range messages {
		decoded[at] = Message{
			JSON: message.Json, Sequence: message.Sequence, Tokens: message.Tokens, Kind: message.Kind, Pin: message.Pin,
		}
		if message.CreateTime != nil {
			decoded[at].CreateTime = message.CreateTime.AsTime()
		}
		if message.Json == "" { // another client opened the session with typed messages
			decoded[at].JSON = chatJSON(message)
		}
	}
	return decoded
}

type chatMessage struct {
	Role       string     `json:"role"`
	Content    any        `json:"content"`
	ToolCalls  []chatCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type chatCall struct {
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

func chatJSON(typed *pb.Message) string {
	chat := chatMessage{Role: typed.Role, ToolCallID: typed.ToolCallId}
	if typed.Content != "" || len(typed.ToolCalls) == 0 {
		chat.Content = typed.Content
	}
	for _, call := range typed.ToolCalls {
		chat.ToolCalls = append(chat.ToolCalls, chatCall{call.Id, "function", chatFunction{call.Name, call.Arguments}})
	}
	text, _ := marshal(chat) // strings always marshal
	return text
}

package dreamd

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	pb "dreamd/gen/dreamdv1"
)

// Context is what to send to the model. Its slices are its own: edit them freely, and no other context changes.
type Context struct {
	// Messages are the request's `messages`, or its `input` with Responses.
	Messages []Message
	// System holds Anthropic's text blocks, for `system`. It is nil in the other formats.
	System []Message
	// LastSequence is the end of the log that this context reflects.
	LastSequence int64
	// Usage is the session's size.
	Usage *Usage
	// Cursor names this context, for [Session.RewindIfUnchanged].
	Cursor string
}

// Message is one message of a context or of the log. It marshals as its JSON.
type Message struct {
	// JSON is the message in the provider's shape.
	JSON string
	// Sequence is its place in the log; 0 for fillers and for a memory message of its own.
	Sequence int64
	// Tokens is its size. Of the blocks that one system message becomes, the first carries it all.
	Tokens int64
	// Kind says how it relates to the log.
	Kind Kind
	// Pin is the name under which it was pinned, if any.
	Pin string
}

// MarshalJSON returns the message's JSON.
func (m Message) MarshalJSON() ([]byte, error) { return []byte(m.JSON), nil }

// As wraps each message's [json.RawMessage] in an SDK's type without parsing it, so no field is lost:
//
//	dreamd.As(prompt.Messages, param.Override[openai.ChatCompletionMessageParamUnion])
func As[T any](messages []Message, wrap func(any) T) []T {
	wrapped := slices.Grow([]T(nil), len(messages))
	for _, message := range messages {
		wrapped = append(wrapped, wrap(json.RawMessage(message.JSON)))
	}
	return wrapped
}

// known is a context as a session keeps it, to ask only for the difference. It is never changed or handed out.
type known struct {
	cursor   string
	messages []Message
}

func (k known) followedBy(difference *pb.Context) (known, error) {
	reused := int(difference.GetReused())
	if difference == nil || reused < 0 || reused > len(k.messages) {
		return known{}, fmt.Errorf("dreamd: the answer does not continue this session's context of %d messages", len(k.messages))
	}
	return known{difference.Cursor, slices.Concat(k.messages[:reused], decodeAll(difference.Messages))}, nil
}

func systemBlocks(messages []*pb.Message) []Message {
	var blocks []Message
	for _, message := range decodeAll(messages) {
		for _, block := range gjson.Get(message.JSON, "content").Array() {
			message.JSON = block.Raw
			if block.Type == gjson.String {
				message.JSON = `{"type":"text","text":` + block.Raw + `}`
			}
			blocks = append(blocks, message)
			message.Tokens = 0
		}
	}
	return blocks
}

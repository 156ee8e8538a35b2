package dreamd

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	pb "example.com/dreamd/gen/dreamdv1"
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

func newContext(messages []Message, served *pb.Context) *Context {
	return &Context{
		Messages: append([]Message{}, messages...), System: systemBlocks(served.GetSystem()),
		LastSequence: served.GetLastSequence(), Usage: served.GetUsage(), Cursor: served.GetCursor(),
	}
}

// PastContext is the context of an earlier call, built again. Its Cursor is empty.
type PastContext struct {
	Context
	// Call is that call's time, sizes and bill.
	Call *Call
	// IsExact says that it is what was served. It is not once its memory has been built again.
	IsExact bool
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
	// CreateTime is when it was stored. It is zero in a context, and if dreamd 0.1 stored it.
	CreateTime time.Time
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

func systemBlocks(messages []*pb.Message) []Message {
	var blocks []Message
	for _, message := range decodeAll(messages) {
		var fields map[string]json.RawMessage
		var content []json.RawMessage
		json.Unmarshal([]byte(message.JSON), &fields) // the sidecar has checked it
		if text := fields["content"]; text != nil && json.Unmarshal(text, &content) != nil {
			content = append(content, fmt.Appendf(nil, `{"type":"text","text":%s}`, text))
		}
		for _, block := range content {
			message.JSON = string(block)
			blocks = append(blocks, message)
			message.Tokens = 0
		}
	}
	return blocks
}

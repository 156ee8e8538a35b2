package dreamd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	pb "example.com/dreamd/gen/dreamdv1"
)

// Session is one conversation. Keep it for as long as you can: only what changed since its last context crosses the
// wire.
type Session struct {
	client    *Client
	id        string
	optionErr error

	lock  sync.Mutex // never held during a call, which builds on a snapshot of the state
	state sessionState
}

// sessionState's fields are replaced, never changed in place, so a copy is a snapshot.
type sessionState struct {
	spec       *pb.SessionSpec
	digest     string // the sidecar's name for this session with the spec, sent in its place
	cursor     string // names the last context, whose messages follow
	messages   []Message
	syncedKeys []string // nil before the first sync
}

// Session names a session, new or old, without a call. The options take effect with its first write or context, where
// they differ from what is stored.
func (c *Client) Session(id string, options ...SessionOption) *Session {
	session := &Session{client: c, id: id, state: sessionState{spec: &pb.SessionSpec{}}}
	for _, option := range options {
		option.applyToSession(session)
	}
	return session
}

// ID returns the session's name.
func (s *Session) ID() string { return s.id }

// Append stores a message, or a slice of messages all or none, and returns the next context. nil is no message.
//
// A message is a [json.RawMessage], which is stored byte for byte; a response from OpenAI's or Anthropic's SDK, or a
// part of one, which the sidecar reduces to what the provider takes back; or any other value that marshals to a JSON
// object. A whole response, a stream's accumulator or its `response.completed` event also reports its usage.
//
// If the error is an [*OverBudgetError], the messages are stored.
func (s *Session) Append(ctx context.Context, messages any, options ...AppendOption) (*Context, error) {
	encoded, err := encodeAll(messages)
	if err != nil {
		return nil, err
	}
	return s.append(ctx, encoded, options...)
}

// Pin keeps a message at the head of every context, in place of the last of that name. Text, or a slice of content
// blocks, becomes a system message.
func (s *Session) Pin(ctx context.Context, name string, message any) (*Context, error) {
	if name == "" {
		return nil, invalid("a pin needs a name")
	}
	if isText(message) || isList(message) {
		message = chatMessage{Role: "system", Content: message}
	}
	pinned, err := encode(message, 1)
	if err != nil {
		return nil, err
	}
	pinned.Pin = name
	return s.append(ctx, []*pb.Message{pinned})
}

func (s *Session) append(ctx context.Context, messages []*pb.Message, options ...AppendOption) (*Context, error) {
	request := &pb.AppendMessageRequest{SessionId: s.id, Messages: messages, RequestId: rand.Text(), ReturnContext: true}
	for _, option := range options {
		if err := option.applyToAppend(request); err != nil {
			return nil, err
		}
	}
	return s.exchange(func(spec *pb.SessionSpec, digest, cursor string) (answer, error) {
		request.Spec, request.SpecDigest, request.Cursor = spec, digest, cursor
		return call(ctx, s.client, s.client.service.AppendMessage, request)
	})
}

// Context returns what to send to the model now.
func (s *Session) Context(ctx context.Context) (*Context, error) { return s.ContextWithin(ctx, 0) }

// ContextWithin is [Session.Context] with a smaller budget, for this call alone.
func (s *Session) ContextWithin(ctx context.Context, maxTokens int64) (*Context, error) {
	return s.exchange(func(spec *pb.SessionSpec, digest, cursor string) (answer, error) {
		request := &pb.GetContextRequest{SessionId: s.id, MaxTokens: maxTokens, Spec: spec, SpecDigest: digest, Cursor: cursor}
		return s.getContext(ctx, request)
	})
}

func (s *Session) getContext(ctx context.Context, request *pb.GetContextRequest) (*pb.GetContextResponse, error) {
	response, err := call(ctx, s.client, s.client.service.GetContext, request)
	if refusal, ok := errors.AsType[*failure](err); ok && refusal.kind == ErrWrongState {
		refusal.kind = ErrOverBudget
	}
	return response, err
}

// answer is the response to an append, a sync or a read.
type answer interface {
	GetNeedsSpec() bool
	GetSpecDigest() string
	GetContext() *pb.Context
}

// exchange makes a call with the digest, or with the spec if the sidecar needs that, and returns the next context.
func (s *Session) exchange(send func(spec *pb.SessionSpec, digest, cursor string) (answer, error)) (*Context, error) {
	if s.optionErr != nil {
		return nil, s.optionErr
	}
	before := s.snapshot()
	var response answer
	var err error
	if before.digest != "" {
		response, err = send(nil, before.digest, before.cursor)
	}
	if before.digest == "" || err == nil && response.GetNeedsSpec() {
		response, err = send(s.snapshot().spec, "", before.cursor)
	}
	if err != nil {
		return nil, s.notice(err)
	}
	s.change(func(state *sessionState) { state.digest = response.GetSpecDigest() })
	if write, ok := response.(interface{ GetContextError() *pb.ContextError }); ok && write.GetContextError() != nil {
		return nil, &OverBudgetError{write.GetContextError().Reason, write.GetContextError().LastSequence}
	}
	return s.splice(before.messages, response.GetContext())
}

// splice builds the next context from the one whose cursor was sent, even if another call has finished since.
func (s *Session) splice(base []Message, difference *pb.Context) (*Context, error) {
	reused := int(difference.GetReused())
	if difference == nil || reused < 0 || reused > len(base) {
		return nil, fmt.Errorf("dreamd: the answer does not continue this session's context of %d messages", len(base))
	}
	messages := slices.Concat(base[:reused], decodeAll(difference.Messages))
	s.change(func(state *sessionState) { state.cursor, state.messages = difference.Cursor, messages })
	return newContext(messages, difference), nil
}

var lacksAPart = regexp.MustCompile(`has no (branch|call) -?\d+[^'"]*$`) // after the session's id, which is in quotes

// notice passes on a call's error. Whichever call finds the session gone reports it, and no later write does.
func (s *Session) notice(err error) error {
	if errors.Is(err, ErrNotFound) && !lacksAPart.MatchString(err.Error()) {
		s.forget()
	}
	return err
}

// forget is for a session that is gone: the next call opens it anew.
func (s *Session) forget() {
	s.change(func(state *sessionState) { *state = sessionState{spec: state.spec} })
}

func (s *Session) snapshot() sessionState {
	s.lock.Lock()
	defer s.lock.Unlock()
	return s.state
}

func (s *Session) change(edit func(*sessionState)) {
	s.lock.Lock()
	defer s.lock.Unlock()
	edit(&s.state)
}

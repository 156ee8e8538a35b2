package dreamd

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"

	pb "dreamd/gen/dreamdv1"
)

const systemPin = "system"

// Session is one conversation. Keep it for as long as you can: only what changed since its last context crosses the
// wire.
type Session struct {
	client *Client
	id     string
	format Format
	system []*pb.Message // as given; the state has what Pin has put in its place

	lock  sync.Mutex // never held during a call, which builds on a snapshot of the state
	state sessionState
}

// sessionState's fields are replaced, never changed in place, so a copy is a snapshot.
type sessionState struct {
	system     []*pb.Message
	systemErr  error
	pinnedAt   int64 // a rewind to before this may have taken a system prompt that came from Pin
	settings   Setting
	isOpen     bool // whether the sidecar has the system prompt and the settings
	latest     known
	syncedKeys []string // nil before the first sync
}

// Session names a session, new or old, without a call. The options take effect with its first write or context, where
// they differ from what is stored.
func (c *Client) Session(id string, options ...SessionOption) *Session {
	session := &Session{client: c, id: id}
	for _, option := range options {
		option.applyToSession(session)
	}
	session.system = session.state.system
	return session
}

// ID returns the session's name.
func (s *Session) ID() string { return s.id }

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

// Append stores a message, or a slice of messages all or none, and returns the next context. nil is no message.
//
// A message is a [json.RawMessage], which is stored byte for byte; a part of a response from OpenAI's or Anthropic's
// SDK, which is reduced to what the provider takes back; or any other value that marshals to a JSON object.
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
	pinned, err := encodePin(name, message)
	if err != nil {
		return nil, err
	}
	if name != systemPin {
		return s.append(ctx, pinned)
	}
	before := s.snapshot().system
	s.change(func(state *sessionState) { state.system, state.systemErr, state.isOpen = pinned, nil, false })
	prompt, err := s.append(ctx, nil)
	s.change(func(state *sessionState) {
		if tooLarge, ok := errors.AsType[*OverBudgetError](err); ok {
			state.pinnedAt = tooLarge.RewindTo + 1
		} else if errors.Is(err, ErrInvalidInput) {
			state.system = before
		} else if err == nil {
			state.pinnedAt = prompt.LastSequence
		}
	})
	return prompt, err
}

// forget is for a session that was deleted or has expired. It reports whether there is more to send it.
func (s *Session) forget() (hasMore bool) {
	s.change(func(state *sessionState) {
		wasOpen, hadSystem := state.isOpen, state.system != nil
		state.latest, state.isOpen, state.syncedKeys = known{}, false, nil
		if state.system == nil {
			state.system = s.system
		}
		hasMore = wasOpen && len(state.system)+len(state.settings.labels) > 0 || !hadSystem && state.system != nil
	})
	return hasMore
}

func (s *Session) append(ctx context.Context, messages []*pb.Message, options ...AppendOption) (*Context, error) {
	before := s.snapshot()
	if before.systemErr != nil {
		return nil, before.systemErr
	}
	request := &pb.AppendMessageRequest{
		SessionId:     s.id,
		Messages:      messages,
		Format:        s.format,
		Policy:        before.settings.policy,
		Cursor:        before.latest.cursor,
		ReturnContext: true,
	}
	for _, option := range options {
		option.applyToAppend(request)
	}
	// A caller's own id must name the same messages when it is repeated, so the system prompt always goes with it.
	if !before.isOpen || request.RequestId != "" {
		request.Messages, request.Labels = slices.Concat(before.system, messages), before.settings.labels
	}
	if request.RequestId == "" {
		request.RequestId = rand.Text()
	}
	response, err := call(ctx, s.client, s.client.service.AppendMessage, request)
	if err != nil {
		return nil, err
	}
	if response.LastSequence <= int64(len(messages)) && s.forget() {
		return s.append(ctx, nil)
	}
	return s.afterWrite(ctx, before, response)
}

type writeResponse interface {
	GetPolicyDiffers() bool
	GetContext() *pb.Context
	GetContextError() *pb.ContextError
}

func (s *Session) afterWrite(ctx context.Context, before sessionState, response writeResponse) (*Context, error) {
	updates := !before.isOpen && response.GetPolicyDiffers()
	if updates {
		request := &pb.UpdateSessionRequest{SessionId: s.id, Policy: before.settings.policy}
		if _, err := call(ctx, s.client, s.client.service.UpdateSession, request); err != nil {
			return nil, err
		}
	}
	s.change(func(state *sessionState) {
		state.isOpen = state.isOpen || !before.isOpen && slices.Equal(state.system, before.system)
	})
	switch tooLarge := response.GetContextError(); {
	case updates && s.snapshot().syncedKeys == nil:
		return s.append(ctx, nil) // unlike a read, it says where to rewind to if nothing fits
	case updates:
		return s.read(ctx, 0)
	case tooLarge != nil:
		return nil, &OverBudgetError{tooLarge.Reason, tooLarge.LastSequence}
	}
	return s.adopt(before.latest, response.GetContext())
}

// Context returns what to send to the model now.
func (s *Session) Context(ctx context.Context) (*Context, error) { return s.ContextWithin(ctx, 0) }

// ContextWithin is [Session.Context] with a smaller budget, for this call alone.
func (s *Session) ContextWithin(ctx context.Context, maxTokens int64) (*Context, error) {
	now := s.snapshot()
	hasOptions := now.system != nil || now.systemErr != nil || now.settings.policy != nil || len(now.settings.labels) > 0
	if !now.isOpen && hasOptions {
		if opened, err := s.append(ctx, nil); err != nil || maxTokens == 0 {
			return opened, err
		}
	}
	return s.read(ctx, maxTokens)
}

func (s *Session) read(ctx context.Context, maxTokens int64) (*Context, error) {
	base := s.snapshot().latest
	request := &pb.GetContextRequest{SessionId: s.id, Cursor: base.cursor, MaxTokens: maxTokens}
	response, err := call(ctx, s.client, s.client.service.GetContext, request)
	if refusal, ok := errors.AsType[*failure](err); ok && refusal.kind == ErrWrongState {
		refusal.kind = ErrOverBudget
	}
	if err != nil {
		return nil, err
	}
	if response.Context.GetCursor() == "" && s.forget() {
		return s.ContextWithin(ctx, maxTokens)
	}
	return s.adopt(base, response.Context)
}

func (s *Session) adopt(base known, difference *pb.Context) (*Context, error) {
	latest, err := base.followedBy(difference)
	if err != nil {
		return nil, err
	}
	s.change(func(state *sessionState) { state.latest = latest })
	return &Context{
		Messages:     append([]Message{}, latest.messages...),
		System:       systemBlocks(difference.System),
		LastSequence: difference.LastSequence,
		Usage:        difference.Usage,
		Cursor:       difference.Cursor,
	}, nil
}

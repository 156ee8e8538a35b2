package dreamd

import (
	"context"
	"crypto/rand"
	"time"

	pb "example.com/dreamd/gen/dreamdv1"
)

const compactionTimeout = 10 * time.Minute

// Rewind sets all messages after lastSequence aside as a branch, and returns the new end of the log.
func (s *Session) Rewind(ctx context.Context, lastSequence int64) (int64, error) {
	return s.rewind(ctx, &pb.RewindSessionRequest{LastSequence: lastSequence})
}

// RewindIfUnchanged is [Session.Rewind], but fails with [ErrConflict] if the log has changed since the context that
// has this cursor.
func (s *Session) RewindIfUnchanged(ctx context.Context, lastSequence int64, cursor string) (int64, error) {
	return s.rewind(ctx, &pb.RewindSessionRequest{LastSequence: lastSequence, Cursor: cursor})
}

// RewindToBranch makes a branch the log again, up to its message lastSequence, or whole if that is 0.
func (s *Session) RewindToBranch(ctx context.Context, branch, lastSequence int64) (int64, error) {
	return s.rewind(ctx, &pb.RewindSessionRequest{Branch: branch, LastSequence: lastSequence})
}

func (s *Session) rewind(ctx context.Context, request *pb.RewindSessionRequest) (int64, error) {
	request.SessionId, request.RequestId = s.id, rand.Text()
	response, err := call(ctx, s.client, s.client.service.RewindSession, request)
	return response.GetLastSequence(), s.notice(err)
}

// Update changes the given policy fields and labels.
func (s *Session) Update(ctx context.Context, settings ...Setting) (*SessionInfo, error) {
	changes := withSettings(nil, settings...)
	request := &pb.UpdateSessionRequest{SessionId: s.id, Policy: changes.Policy, Labels: changes.Labels}
	response, err := call(ctx, s.client, s.client.service.UpdateSession, request)
	if err == nil { // or else sending the spec again would undo this
		s.change(func(state *sessionState) { state.spec = withSettings(state.spec, settings...) })
	}
	return response.GetSession(), s.notice(err)
}

// Note adds a correction to every later context, where it outranks the memory. [Session.Unpin] takes its name.
func (s *Session) Note(ctx context.Context, text string) (*Note, error) {
	response, err := call(ctx, s.client, s.client.service.AddNote, &pb.AddNoteRequest{SessionId: s.id, Text: validText(text)})
	return response.GetNote(), s.notice(err)
}

// Unpin takes a pin or a note out of every later context, and reports whether one of that name was standing.
// After "system" is unpinned, this Session no longer has a system prompt to send.
func (s *Session) Unpin(ctx context.Context, name string) (bool, error) {
	response, err := call(ctx, s.client, s.client.service.Unpin, &pb.UnpinRequest{SessionId: s.id, Name: validText(name)})
	if err == nil && name == "system" {
		s.change(func(state *sessionState) {
			state.spec = withSettings(state.spec)
			state.spec.Prompt = nil
		})
	}
	return response.GetExisted(), s.notice(err)
}

// Fork returns a new session with this one's settings and log. They share nothing afterwards.
func (s *Session) Fork(ctx context.Context, newID string) (*Session, error) {
	return s.fork(ctx, newID, nil)
}

// ForkAt is [Session.Fork] with the log only up to lastSequence.
func (s *Session) ForkAt(ctx context.Context, newID string, lastSequence int64) (*Session, error) {
	return s.fork(ctx, newID, &lastSequence)
}

func (s *Session) fork(ctx context.Context, newID string, lastSequence *int64) (*Session, error) {
	if s.optionErr != nil {
		return nil, s.optionErr
	}
	source := s.snapshot()
	response, err := call(ctx, s.client, s.client.service.ForkSession, &pb.ForkSessionRequest{
		SessionId: s.id, NewSessionId: newID, LastSequence: lastSequence, RequestId: rand.Text(), SpecDigest: source.digest,
	})
	if err != nil {
		return nil, s.notice(err)
	}
	return &Session{client: s.client, id: newID, state: sessionState{spec: source.spec, digest: response.SpecDigest}}, nil
}

// Delete erases the session and all that was derived from it, and reports whether there was one.
func (s *Session) Delete(ctx context.Context) (bool, error) {
	response, err := call(ctx, s.client, s.client.service.DeleteSession, &pb.DeleteSessionRequest{SessionId: s.id})
	s.forget()
	return response.GetExisted(), err
}

// Compact compacts all history before the kept tasks, and waits for the checkpoints: ten minutes at most, unless ctx
// has a deadline. There are none if there was nothing to cut. Instructions tell the summariser what to focus on.
func (s *Session) Compact(ctx context.Context, instructions string) ([]*Checkpoint, error) {
	ctx, cancel := withDefaultTimeout(ctx, compactionTimeout)
	defer cancel()
	return s.compact(ctx, instructions, true)
}

// StartCompaction is [Session.Compact] without the wait.
func (s *Session) StartCompaction(ctx context.Context, instructions string) ([]*Checkpoint, error) {
	return s.compact(ctx, instructions, false)
}

func (s *Session) compact(ctx context.Context, instructions string, wait bool) ([]*Checkpoint, error) {
	request := &pb.CompactSessionRequest{SessionId: s.id, Wait: wait, Instructions: validText(instructions)}
	response, err := call(ctx, s.client, s.client.service.CompactSession, request)
	return response.GetCheckpoints(), s.notice(err)
}

package dreamd

import (
	"context"
	"crypto/rand"
	"time"

	pb "dreamd/gen/dreamdv1"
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

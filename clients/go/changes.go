package dreamd

import (
	"context"
	"maps"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "dreamd/gen/dreamdv1"
)

const compactionTimeout = 10 * time.Minute

// Rewind drops all messages after lastSequence, and returns the new end of the log.
func (s *Session) Rewind(ctx context.Context, lastSequence int64) (int64, error) {
	return s.RewindIfUnchanged(ctx, lastSequence, "")
}

// RewindIfUnchanged is [Session.Rewind], but fails with [ErrConflict] if the log has changed since the context that
// has this cursor.
func (s *Session) RewindIfUnchanged(ctx context.Context, lastSequence int64, cursor string) (int64, error) {
	ctx, cancel := withDefaultTimeout(ctx, s.client.timeout)
	defer cancel()
	before, err := s.Info(ctx)
	if err != nil {
		return 0, err
	}
	// The system prompt may be among what goes.
	defer s.change(func(state *sessionState) { state.isOpen, state.syncedKeys = false, nil })
	request := &pb.RewindSessionRequest{SessionId: s.id, LastSequence: lastSequence, Cursor: cursor}
	var away outage
	for {
		response, err := s.client.service.RewindSession(ctx, request)
		if err == nil {
			return s.rewoundTo(response.LastSequence), nil
		}
		if err := away.rideOut(ctx, s.client, s.client.translate(ctx, err)); err != nil {
			return 0, err
		}
		// It may have been carried out, and a blind repeat would drop what others have appended since.
		switch now, err := s.Info(ctx); {
		case err != nil:
			return 0, err
		case now.LastSequence == lastSequence:
			return s.rewoundTo(lastSequence), nil
		case now.LastSequence != before.LastSequence || !proto.Equal(now.UpdateTime, before.UpdateTime):
			return 0, fail(ErrConflict, "the connection broke during the rewind, and the session has been written to since")
		}
	}
}

// rewoundTo drops a system prompt that came from Pin and may be gone: what is left of the log says which one stands.
func (s *Session) rewoundTo(end int64) int64 {
	s.change(func(state *sessionState) {
		if end < state.pinnedAt {
			state.system, state.pinnedAt = nil, 0
			if end == 0 {
				state.system = s.system
			}
		}
	})
	return end
}

// Update changes the given policy fields and labels.
func (s *Session) Update(ctx context.Context, settings ...Setting) (*SessionInfo, error) {
	var changes Setting
	for _, setting := range settings {
		changes = changes.with(setting)
	}
	request := &pb.UpdateSessionRequest{SessionId: s.id, Policy: changes.policy, Labels: changes.labels}
	response, err := call(ctx, s.client, s.client.service.UpdateSession, request)
	if err != nil {
		return nil, err
	}
	// Or else opening again, after a rewind, would undo this.
	s.change(func(state *sessionState) {
		state.settings = state.settings.with(changes)
		maps.DeleteFunc(state.settings.labels, func(_, value string) bool { return value == "" })
	})
	return response.Session, nil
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
	request := &pb.CompactSessionRequest{SessionId: s.id, Wait: wait, Instructions: strings.ToValidUTF8(instructions, "\ufffd")}
	response, err := call(ctx, s.client, s.client.service.CompactSession, request)
	return response.GetCheckpoints(), err
}

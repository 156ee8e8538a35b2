package dreamd

import (
	"context"
	"fmt"

	pb "example.com/dreamd/gen/dreamdv1"
)

// With no earlier sync to go by, guess one step's worth: a reply and a few results.
const guessedNewMessages = 4

// Sync makes the log equal to the caller's list, and returns the next context. keys[i] is a hash of the content of
// message i, whose sequence is i+1. body(i) makes that message, and is called only if the sidecar may lack it.
// What the list lacks is set aside as a branch.
//
// A session is either synced or appended to. Its system prompt is the first of the list, not [WithSystem].
func (s *Session) Sync(
	ctx context.Context, keys []string, body func(i int) (any, error), options ...WriteOption,
) (*Context, error) {
	request := &pb.SyncSessionRequest{SessionId: s.id, Keys: append([]string{}, keys...), ReturnContext: true}
	for _, option := range options {
		if err := option.applyToSync(request); err != nil {
			return nil, err
		}
	}
	firstNew := firstUnsynced(keys, s.snapshot().syncedKeys)
	return s.exchange(func(spec *pb.SessionSpec, digest, cursor string) (answer, error) {
		request.Spec, request.SpecDigest, request.Cursor = spec, digest, cursor
		for {
			lacking, err := bodies(body, firstNew, len(keys)-len(request.Messages))
			if err != nil {
				return nil, err
			}
			request.Messages = append(lacking, request.Messages...)
			response, err := call(ctx, s.client, s.client.service.SyncSession, request)
			if err != nil || response.NeedsSpec {
				return response, err
			}
			if !response.NeedsMessages {
				s.change(func(state *sessionState) { state.syncedKeys = request.Keys })
				return response, nil
			}
			firstNew = int(response.Matched)
		}
	})
}

func firstUnsynced(keys, synced []string) int {
	if synced == nil {
		return max(0, len(keys)-guessedNewMessages)
	}
	common := 0
	for common < min(len(keys), len(synced)) && keys[common] == synced[common] {
		common++
	}
	return common
}

func bodies(body func(int) (any, error), from, to int) ([]*pb.Message, error) {
	var made []*pb.Message
	for at := from; at < to; at++ {
		message, err := body(at)
		if err != nil {
			return nil, fmt.Errorf("dreamd: making message %d: %w", at+1, err)
		}
		encoded, err := encode(message, at+1)
		if err != nil {
			return nil, err
		}
		made = append(made, encoded)
	}
	return made, nil
}

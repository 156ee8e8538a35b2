package dreamd

import (
	"context"
	"iter"

	pb "example.com/dreamd/gen/dreamdv1"
)

// Info returns the session's size, policy, labels and memory.
func (s *Session) Info(ctx context.Context) (*SessionInfo, error) {
	response, err := call(ctx, s.client, s.client.service.GetSession, &pb.GetSessionRequest{SessionId: s.id})
	return response.GetSession(), s.notice(err)
}

// Search searches the whole log, compacted or not. The best match is first. A limit of 0 means 10.
func (s *Session) Search(ctx context.Context, query string, limit int32) ([]*Hit, error) {
	return s.search(ctx, query, limit, false)
}

// SearchWithBranches is [Session.Search], but also finds what was set aside. A hit's Branch is 0 if the log holds it.
func (s *Session) SearchWithBranches(ctx context.Context, query string, limit int32) ([]*Hit, error) {
	return s.search(ctx, query, limit, true)
}

func (s *Session) search(ctx context.Context, query string, limit int32, setAside bool) ([]*Hit, error) {
	request := &pb.SearchHistoryRequest{SessionId: s.id, Query: validText(query), Limit: limit, SetAside: setAside}
	response, err := call(ctx, s.client, s.client.service.SearchHistory, request)
	return response.GetHits(), s.notice(err)
}

// Log iterates over the messages as they were appended, compacted or not. Both ends are included; 0 leaves one open.
func (s *Session) Log(ctx context.Context, firstSequence, lastSequence int64) iter.Seq2[Message, error] {
	return s.BranchLog(ctx, 0, firstSequence, lastSequence)
}

// BranchLog is [Session.Log] for a branch that was set aside. It starts at message 1 too.
func (s *Session) BranchLog(ctx context.Context, branch, firstSequence, lastSequence int64) iter.Seq2[Message, error] {
	return pages(func(token string) ([]Message, string, error) {
		page, err := call(ctx, s.client, s.client.service.ListMessages, &pb.ListMessagesRequest{
			SessionId: s.id, Branch: branch, FirstSequence: firstSequence, LastSequence: lastSequence,
			PageSize: pageSize, PageToken: token,
		})
		return decodeAll(page.GetMessages()), page.GetNextPageToken(), s.notice(err)
	})
}

// Branches iterates by number over the branches that syncs and rewinds have set aside.
func (s *Session) Branches(ctx context.Context) iter.Seq2[*Branch, error] {
	return pages(func(token string) ([]*Branch, string, error) {
		request := &pb.ListBranchesRequest{SessionId: s.id, PageSize: pageSize, PageToken: token}
		page, err := call(ctx, s.client, s.client.service.ListBranches, request)
		return page.GetBranches(), page.GetNextPageToken(), s.notice(err)
	})
}

// Checkpoints iterates over all checkpoints by number, each after its scrapped attempts.
func (s *Session) Checkpoints(ctx context.Context) iter.Seq2[*Checkpoint, error] {
	return pages(func(token string) ([]*Checkpoint, string, error) {
		request := &pb.ListCheckpointsRequest{SessionId: s.id, PageSize: pageSize, PageToken: token}
		page, err := call(ctx, s.client, s.client.service.ListCheckpoints, request)
		return page.GetCheckpoints(), page.GetNextPageToken(), s.notice(err)
	})
}

// Calls iterates over the contexts that writes have handed out. They are numbered from 1.
func (s *Session) Calls(ctx context.Context) iter.Seq2[*Call, error] { return s.CallsFrom(ctx, 1) }

// CallsFrom is [Session.Calls] from that number on.
func (s *Session) CallsFrom(ctx context.Context, firstNumber int64) iter.Seq2[*Call, error] {
	return pages(func(token string) ([]*Call, string, error) {
		request := &pb.ListCallsRequest{SessionId: s.id, FirstNumber: firstNumber, PageSize: pageSize, PageToken: token}
		page, err := call(ctx, s.client, s.client.service.ListCalls, request)
		return page.GetCalls(), page.GetNextPageToken(), s.notice(err)
	})
}

// ContextAt returns the context of that call, whatever has been compacted or rewound since. It changes nothing.
func (s *Session) ContextAt(ctx context.Context, number int64) (*PastContext, error) {
	past, err := call(ctx, s.client, s.client.service.GetCall, &pb.GetCallRequest{SessionId: s.id, Number: number})
	if err != nil {
		return nil, s.notice(err)
	}
	return &PastContext{*newContext(decodeAll(past.Context.GetMessages()), past.Context), past.Call, past.IsExact}, nil
}

// Watch yields the session's state at once and after each change, across restarts of the sidecar, until the loop is
// left or an error is yielded. It waits for an unknown session. Events during an outage are not replayed.
func (s *Session) Watch(ctx context.Context) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		request := &pb.WatchSessionRequest{SessionId: s.id}
		var away outage
		for wanted := true; ; {
			err := receive(ctx, s.client, s.client.service.WatchSession, request, func(event *Event) bool {
				away, wanted = outage{}, yield(event, nil)
				return wanted
			})
			if !wanted {
				return
			}
			if err == nil {
				err = fail(ErrUnavailable, "the sidecar at %s ended the stream", s.client.address)
			}
			if err := away.rideOut(ctx, s.client, err); err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

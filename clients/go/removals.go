package dreamd

import (
	"context"
	"maps"
	"slices"
	"time"

	pb "example.com/dreamd/gen/dreamdv1"
)

const removalTimeout = 10 * time.Minute // a redaction rewrites a whole session, and then waits for its memories

// RemovalOption is an option of a redaction, or of [Client.Delete].
type RemovalOption struct{ dryRun bool }

// WithDryRun makes the call count what it would erase, and change nothing.
func WithDryRun() RemovalOption { return RemovalOption{dryRun: true} }

func isDryRun(options []RemovalOption) bool { return slices.Contains(options, WithDryRun()) }

// Redact erases a text from every branch, memory and note.
func (s *Session) Redact(ctx context.Context, text string, options ...RemovalOption) (*Removal, error) {
	return s.redact(ctx, &pb.RedactRequest{Text: validText(text)}, options)
}

// RedactMessages erases all that these messages say. They count on that branch, or on the log if it is 0.
func (s *Session) RedactMessages(
	ctx context.Context, branch int64, sequences []int64, options ...RemovalOption,
) (*Removal, error) {
	return s.redact(ctx, &pb.RedactRequest{Branch: branch, Sequences: sequences}, options)
}

func (s *Session) redact(ctx context.Context, request *pb.RedactRequest, options []RemovalOption) (*Removal, error) {
	request.SessionId, request.DryRun = s.id, isDryRun(options)
	removals, err := remove(ctx, s.client, s.client.service.Redact, request, &request.PageToken)
	if err != nil {
		return nil, s.notice(err)
	}
	if len(removals) == 0 {
		return &Removal{SessionId: s.id}, nil
	}
	return removals[0], nil
}

// Redact erases a text from every session that has all of these labels, and lists those that had it.
func (c *Client) Redact(
	ctx context.Context, text string, labels map[string]string, options ...RemovalOption,
) ([]*Removal, error) {
	if err := requireLabels(labels); err != nil {
		return nil, err
	}
	request := &pb.RedactRequest{Text: validText(text), Labels: labels, DryRun: isDryRun(options)}
	return remove(ctx, c, c.service.Redact, request, &request.PageToken)
}

// Delete erases every session that has all of these labels, and lists them.
func (c *Client) Delete(ctx context.Context, labels map[string]string, options ...RemovalOption) ([]*Removal, error) {
	if err := requireLabels(labels); err != nil {
		return nil, err
	}
	request := &pb.DeleteSessionsRequest{Labels: labels, DryRun: isDryRun(options)}
	return remove(ctx, c, c.service.DeleteSessions, request, &request.PageToken)
}

func requireLabels(labels map[string]string) error {
	if len(labels) == 0 || slices.Contains(slices.Collect(maps.Values(labels)), "") {
		return invalid("labels must name the sessions: give at least one, and a value for each")
	}
	return nil
}

type removalsPage interface {
	GetRemovals() []*Removal
	GetNextPageToken() string
}

// remove goes through all pages. pageToken is the request's field. With an error come the earlier pages' removals.
func remove[Request, Response any](
	ctx context.Context, c *Client, send method[Request, *Response], request Request, pageToken *string,
) ([]*Removal, error) {
	var removals []*Removal
	for {
		limited, cancel := withDefaultTimeout(ctx, max(c.timeout, removalTimeout))
		response, err := call(limited, c, send, request)
		cancel()
		if err != nil {
			return removals, err
		}
		page := any(response).(removalsPage)
		removals = append(removals, page.GetRemovals()...)
		if *pageToken = page.GetNextPageToken(); *pageToken == "" {
			return removals, nil
		}
	}
}

package dreamd

import (
	"context"
	"errors"
	"io"
	"iter"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"

	pb "example.com/dreamd/gen/dreamdv1"
)

const (
	firstPause   = 20 * time.Millisecond
	longestPause = 500 * time.Millisecond
	callsAtOnce  = 64 // a quarter of what a sidecar admits from all of its clients
)

// turns holds one value for each call in flight. Further calls wait in order.
type turns chan struct{}

func (t turns) take(
	ctx context.Context, name string, request, response any, connection *grpc.ClientConn, invoke grpc.UnaryInvoker,
	options ...grpc.CallOption,
) error {
	if name != pb.MemoryService_CompactSession_FullMethodName { // it may wait minutes for a model
		select {
		case t <- struct{}{}:
			defer func() { <-t }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return invoke(ctx, name, request, response, connection, options...)
}

// outage paces the retries of one call: growing pauses from the first failure on, for a limited time.
type outage struct {
	giveUpAt time.Time
	longest  time.Duration
}

// rideOut pauses and returns nil if the call should be made again. Otherwise it returns the error to report.
func (o *outage) rideOut(ctx context.Context, c *Client, err error) error {
	if !errors.Is(err, ErrUnavailable) {
		return err
	}
	if o.giveUpAt.IsZero() {
		o.giveUpAt, o.longest = time.Now().Add(c.retryFor), firstPause
	}
	pause := o.longest/2 + rand.N(o.longest/2)
	o.longest = min(2*o.longest, longestPause)
	// Giving up just before the deadline reports the outage, which says more than a timeout.
	deadline, limited := ctx.Deadline()
	if time.Until(o.giveUpAt) < pause || limited && time.Until(deadline) < pause+firstPause {
		return err
	}
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return c.translate(ctx, ctx.Err())
	}
}

func withDefaultTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if _, limited := ctx.Deadline(); limited {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, timeout)
}

type method[Request, Response any] = func(context.Context, Request, ...grpc.CallOption) (Response, error)

// call makes a call that is safe to repeat, and repeats it while the sidecar is away.
func call[Request, Response any](
	ctx context.Context, c *Client, send method[Request, *Response], request Request,
) (*Response, error) {
	ctx, cancel := withDefaultTimeout(ctx, c.timeout)
	defer cancel()
	var away outage
	for {
		response, err := send(ctx, request)
		if err == nil {
			return response, nil
		}
		if err := away.rideOut(ctx, c, c.translate(ctx, err)); err != nil {
			return nil, err
		}
	}
}

// receive hands over a stream's responses until it ends or take returns false.
func receive[Request, Response any](
	ctx context.Context, c *Client, open method[Request, grpc.ServerStreamingClient[Response]], request Request,
	take func(*Response) bool,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(ctx, request)
	for err == nil {
		var response *Response
		if response, err = stream.Recv(); err == io.EOF || err == nil && !take(response) {
			return nil
		}
	}
	return c.translate(ctx, err)
}

// pages fetches each page when the loop reaches it. An error is the last thing that it yields.
func pages[Item any](fetch func(token string) (items []Item, next string, err error)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		for token := ""; ; {
			items, next, err := fetch(token)
			if err != nil {
				var none Item
				yield(none, err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if token = next; token == "" {
				return
			}
		}
	}
}

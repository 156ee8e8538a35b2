// Package dreamd is the client of the dreamd sidecar: append each message, and get what to send to the model.
//
//	client, err := dreamd.NewClient()
//	session := client.Session("chat-42", dreamd.WithSystem("You run our database."))
//	prompt, err := session.Append(ctx, openai.UserMessage("List the tables."))
//
// Goroutines may share a [Client] and a [Session]. Calls are retried while the sidecar is away, and a retry never
// stores a message twice.
package dreamd

import (
	"context"
	"errors"
	"iter"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"

	pb "example.com/dreamd/gen/dreamdv1"
)

const pageSize = 1000

// Client is a connection to a sidecar. Make one for the process.
type Client struct {
	address    string
	timeout    time.Duration
	retryFor   time.Duration
	connection *grpc.ClientConn
	service    pb.MemoryServiceClient
	closed     atomic.Bool
}

// NewClient reads the options, and the DREAMD_* variables for those not given. It connects at the first call.
func NewClient(options ...ClientOption) (*Client, error) {
	config := configFromEnvironment()
	for _, option := range options {
		option(&config)
	}
	if err := config.check(); err != nil {
		return nil, err
	}
	transport, transportErr := config.transport()
	token, tokenErr := config.bearer()
	if err := errors.Join(transportErr, tokenErr); err != nil {
		return nil, err
	}
	dialing := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithNoProxy(),
		grpc.WithDisableServiceConfig(), // it would cost a DNS lookup
		grpc.WithDisableRetry(),
		grpc.WithChainUnaryInterceptor(make(turns, callsAtOnce).take),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithConnectParams(grpc.ConnectParams{
			// gRPC's own pauses grow to two minutes, but a sidecar is back in a second or two.
			Backoff:           grpcbackoff.Config{BaseDelay: firstPause, Multiplier: 2, Jitter: 0.2, MaxDelay: longestPause},
			MinConnectTimeout: 20 * time.Second,
		}),
	}
	if token != "" {
		dialing = append(dialing, grpc.WithPerRPCCredentials(token))
	}
	connection, err := grpc.NewClient(config.address, append(dialing, config.dialing...)...)
	if err != nil {
		return nil, invalid("cannot use the address %q: %v", config.address, err)
	}
	client := &Client{
		address:    config.address,
		timeout:    config.timeout,
		retryFor:   config.retryFor,
		connection: connection,
		service:    pb.NewMemoryServiceClient(connection),
	}
	runtime.AddCleanup(client, func(connection *grpc.ClientConn) { connection.Close() }, connection)
	return client, nil
}

// Close ends all calls and streams, which then fail with [ErrClosed]. A client that is dropped without it is closed
// when it is garbage collected.
func (c *Client) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	return c.connection.Close()
}

// Search searches the logs of the sessions that have all of these labels. A limit of 0 means 10.
func (c *Client) Search(ctx context.Context, query string, labels map[string]string, limit int32) (*Found, error) {
	request := &pb.SearchSessionsRequest{Query: validText(query), Labels: labels, Limit: limit}
	return call(ctx, c, c.service.SearchSessions, request)
}

// Sessions iterates by id over the sessions that have all of these labels, without their memory.
func (c *Client) Sessions(ctx context.Context, labels map[string]string) iter.Seq2[*SessionInfo, error] {
	return pages(func(token string) ([]*SessionInfo, string, error) {
		request := &pb.ListSessionsRequest{Labels: labels, PageSize: pageSize, PageToken: token}
		page, err := call(ctx, c, c.service.ListSessions, request)
		return page.GetSessions(), page.GetNextPageToken(), err
	})
}

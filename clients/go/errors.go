package dreamd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The ways that a call fails, for [errors.Is]. A call that runs out of time or is cancelled matches
// [context.DeadlineExceeded] or [context.Canceled], and its write may have been stored.
var (
	// ErrInvalidInput means that a message, argument or setting is malformed or past a limit. Nothing was stored.
	ErrInvalidInput = errors.New("dreamd: invalid input")
	// ErrNotFound means that there is no such session, branch or call. After a session has expired or was deleted
	// elsewhere, a [Session]'s next append or context fails so, once, and stores nothing.
	ErrNotFound = errors.New("dreamd: not found")
	// ErrAlreadyExists means that an import would overwrite other messages, or that a fork's id is taken.
	ErrAlreadyExists = errors.New("dreamd: already exists")
	// ErrConflict means that the session is no longer where the caller thinks: someone else wrote to it.
	ErrConflict = errors.New("dreamd: conflict")
	// ErrWrongState means that the request is sound, but not for this session as it stands.
	ErrWrongState = errors.New("dreamd: wrong state")
	// ErrOverBudget is the case of ErrWrongState in which no context fits. From a write, it is an [*OverBudgetError].
	ErrOverBudget = fmt.Errorf("%w: over budget", ErrWrongState)
	// ErrExhausted means that the store is full, or the sidecar is at a limit.
	ErrExhausted = errors.New("dreamd: exhausted")
	// ErrDamaged means that something that the call needs is damaged in the store. The text names it, and the way on.
	ErrDamaged = errors.New("dreamd: damaged")
	// ErrUnauthenticated means that the token is missing or wrong.
	ErrUnauthenticated = errors.New("dreamd: unauthenticated")
	// ErrUnavailable means that the sidecar or its store stayed out of reach through all retries. A write may have
	// been stored.
	ErrUnavailable = errors.New("dreamd: unavailable")
	// ErrClosed means that the client has been closed.
	ErrClosed = errors.New("dreamd: the client is closed")
)

// OverBudgetError says that a write stored its messages, but no context fits the budget.
type OverBudgetError struct {
	// Reason gives the size and the budget.
	Reason string
	// RewindTo is the last sequence that had a context.
	RewindTo int64
}

func (e *OverBudgetError) Error() string {
	return fmt.Sprintf("dreamd: the messages are stored, but no context fits: %s. Raise the budget, or rewind to %d",
		e.Reason, e.RewindTo)
}

func (e *OverBudgetError) Unwrap() error { return ErrOverBudget }

// failure matches its kind without repeating that in its text.
type failure struct {
	kind error
	text string
}

func (f *failure) Error() string { return "dreamd: " + f.text }
func (f *failure) Unwrap() error { return f.kind }

func fail(kind error, format string, values ...any) error {
	return &failure{kind, fmt.Sprintf(format, values...)}
}

func invalid(format string, values ...any) error { return fail(ErrInvalidInput, format, values...) }

var kindOfCode = map[codes.Code]error{
	codes.InvalidArgument:    ErrInvalidInput,
	codes.NotFound:           ErrNotFound,
	codes.AlreadyExists:      ErrAlreadyExists,
	codes.Aborted:            ErrConflict,
	codes.FailedPrecondition: ErrWrongState,
	codes.ResourceExhausted:  ErrExhausted,
	codes.DataLoss:           ErrDamaged,
	codes.Unauthenticated:    ErrUnauthenticated,
}

// translate turns an error from gRPC into one of ours.
func (c *Client) translate(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	answer := status.Convert(err)
	code, text := answer.Code(), answer.Message()
	switch {
	case code == codes.ResourceExhausted && strings.Contains(text, "message larger than max"): // not a full store
		return invalid("the request is too large: %s", text)
	case kindOfCode[code] != nil:
		return fail(kindOfCode[code], "%s", text)
	case c.closed.Load():
		return ErrClosed
	case errors.Is(ctx.Err(), context.Canceled):
		return fail(context.Canceled, "the call was cancelled")
	case code == codes.DeadlineExceeded || ctx.Err() != nil:
		return fail(context.DeadlineExceeded, "the sidecar at %s did not answer in time", c.address)
	case code == codes.Unavailable || code == codes.Canceled: // a server that is stopping cancels its calls
		if _, cause, unreachable := strings.Cut(text, "Error while dialing: "); unreachable {
			text = strings.TrimSuffix(cause, `"`) + "; is `dreamd serve` running there?"
		}
		return fail(ErrUnavailable, "the sidecar at %s is unavailable: %s", c.address, text)
	case code == codes.Internal && strings.Contains(text, "error while marshaling"):
		return invalid("an id, name, label, key or line is not valid UTF-8")
	}
	return fail(err, "the sidecar at %s answered %s: %s", c.address, code, text)
}

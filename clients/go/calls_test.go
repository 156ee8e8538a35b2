package dreamd_test

import (
	"context"
	"io"
	"iter"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/dreamd"
	"example.com/dreamd/internal/sidecar"
)

var losses = map[string]bool{"request": false, "answer": true}

// loseOnce breaks the first call of a method, before or after the sidecar has carried it out.
func loseOnce(t *testing.T, method string, carriedOut bool, meanwhile func()) dreamd.ClientOption {
	lost := false
	t.Cleanup(func() { wantEqual(t, lost, true) })
	return intercept(method, func(_, _ any, send func() error) error {
		if lost {
			return send()
		}
		if lost = true; carriedOut {
			wantError(t, send(), nil)
		}
		meanwhile()
		return status.Error(codes.Unavailable, "lost")
	})
}

func TestAppendIsStoredOnceWhateverWasLost(t *testing.T) {
	for name, carriedOut := range losses {
		t.Run(name, func(t *testing.T) {
			session := connect(t, loseOnce(t, "AppendMessage", carriedOut, func() {})).Session(newID())
			wantMessages(t, must(session.Append(t.Context(), user("Hi")))(t).Messages, user("Hi"))
		})
	}
}

func TestRequestTooLargeForGRPCIsInvalidInputNotAFullStore(t *testing.T) {
	_, err := connect(t).Search(t.Context(), strings.Repeat("x", 129<<20), nil, 0)
	wantError(t, err, dreamd.ErrInvalidInput)
	wantEqual(t, strings.Contains(err.Error(), "the request is too large"), true)
}

func TestOwnRequestIDCanBeRepeatedFromAnySession(t *testing.T) {
	client, id, brief := connect(t), newID(), dreamd.WithSystem("Be brief.")
	first := client.Session(id, brief)
	for _, session := range []*dreamd.Session{first, first, client.Session(id, brief)} {
		prompt := must(session.Append(t.Context(), user("Hi"), dreamd.WithRequestID("r1")))(t)
		wantMessages(t, prompt.Messages, system("Be brief."), user("Hi"))
	}
}

func TestGuardedRewindSucceedsWhateverWasLost(t *testing.T) {
	for name, carriedOut := range losses {
		t.Run(name, func(t *testing.T) {
			session := connect(t, loseOnce(t, "RewindSession", carriedOut, func() {})).Session(newID())
			prompt := must(session.Append(t.Context(), []any{user("Hi"), answer("Wrong.")}))(t)
			wantEqual(t, must(session.RewindIfUnchanged(t.Context(), 1, prompt.Cursor))(t), 1)
			wantMessages(t, must(session.Context(t.Context()))(t).Messages, user("Hi"))
		})
	}
}

func TestRepeatedRewindNeverDropsWhatAnotherWriterAppendedSince(t *testing.T) {
	other := connect(t).Session(newID())
	interfere := func() { must(other.Append(t.Context(), answer("Right.")))(t) }
	session := connect(t, loseOnce(t, "RewindSession", true, interfere)).Session(other.ID())
	must(session.Append(t.Context(), []any{user("Hi"), answer("Wrong.")}))(t)
	must(session.Rewind(t.Context(), 1))(t)
	wantMessages(t, must(session.Context(t.Context()))(t).Messages, user("Hi"), answer("Right."))
}

func TestAppendAndWatchRideOutARestart(t *testing.T) {
	t.Parallel()
	own := sidecar.StartFor(t, "--store", filepath.Join(t.TempDir(), "dreamd.db"))
	session := connect(t, dreamd.WithAddress(own.Address), dreamd.WithRetryFor(time.Minute)).Session("s")
	must(session.Append(t.Context(), user("Hi")))(t)
	next, stop := iter.Pull2(session.Watch(t.Context()))
	defer stop()
	event, err, _ := next()
	wantEqual(t, must(event, err)(t).LastSequence, 1)

	own.Kill()
	restarted := make(chan error)
	go func() { restarted <- own.Restart() }()
	prompt, err := session.Append(t.Context(), answer("Hello"))
	wantError(t, <-restarted, nil)
	wantMessages(t, must(prompt, err)(t).Messages, user("Hi"), answer("Hello"))
	event, err, _ = next()
	wantEqual(t, must(event, err)(t).LastSequence, 2)
}

func firstError[T any](items iter.Seq2[T, error]) error {
	for _, err := range items {
		return err
	}
	return nil
}

func everyKindOfCall(ctx context.Context, client *dreamd.Client) map[string]error {
	session := client.Session("s")
	return map[string]error{
		"append": errorOf(session.Append(ctx, user("Hi"))),
		"recall": errorOf(session.Recall(ctx, `{"sequence": 1}`)),
		"log":    firstError(session.Log(ctx, 0, 0)),
		"watch":  firstError(session.Watch(ctx)),
		"export": session.Export(ctx, io.Discard),
		"import": errorOf(client.Import(ctx, strings.NewReader("{}"))),
	}
}

func wantAllFail(t *testing.T, outcomes map[string]error, want error) {
	for name, err := range outcomes {
		t.Run(name, func(t *testing.T) { wantError(t, err, want) })
	}
}

func TestAbsentSidecarIsUnavailableByAddress(t *testing.T) {
	address := "unix:" + filepath.Join(t.TempDir(), "none")
	outcomes := everyKindOfCall(t.Context(), connect(t, dreamd.WithAddress(address), dreamd.WithRetryFor(50*time.Millisecond)))
	wantAllFail(t, outcomes, dreamd.ErrUnavailable)
	if text := outcomes["append"].Error(); !strings.Contains(text, address) || !strings.HasSuffix(text, "running there?") {
		t.Errorf("the error lacks the address or the advice: %s", text)
	}
}

func TestCancelledCallSaysSo(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	wantAllFail(t, everyKindOfCall(ctx, connect(t)), context.Canceled)
}

func TestClosedClientSaysSo(t *testing.T) {
	client := connect(t)
	client.Close()
	wantAllFail(t, everyKindOfCall(t.Context(), client), dreamd.ErrClosed)
}

func TestCallWithoutAnAnswerEndsAtTheTimeout(t *testing.T) {
	silent := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	client := connect(t, dreamd.WithAddress(silent.Addr().String()), dreamd.WithTimeout(50*time.Millisecond))
	wantError(t, errorOf(client.Session("s").Context(t.Context())), context.DeadlineExceeded)
}

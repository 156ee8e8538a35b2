package dreamd_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log"
	"path"
	"reflect"
	"testing"

	"google.golang.org/grpc"

	"example.com/dreamd"
	"example.com/dreamd/internal/sidecar"
)

var shared *sidecar.Sidecar

func TestMain(m *testing.M) {
	sidecar.ClearEnvironment()
	var err error
	if shared, err = sidecar.Start(); err != nil {
		log.Fatal(err)
	}
	defer shared.Kill()
	m.Run()
}

// connect makes a client of the shared sidecar, unless the options name another.
func connect(t testing.TB, options ...dreamd.ClientOption) *dreamd.Client {
	client := must(dreamd.NewClient(append([]dreamd.ClientOption{dreamd.WithAddress(shared.Address)}, options...)...))(t)
	t.Cleanup(func() { client.Close() })
	return client
}

func newID() string { return rand.Text() }

// intercept runs around each call of one method. It passes the call on with send.
func intercept(method string, around func(request, response any, send func() error) error) dreamd.ClientOption {
	return dreamd.WithDialOptions(grpc.WithChainUnaryInterceptor(func(
		ctx context.Context, name string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker,
		options ...grpc.CallOption,
	) error {
		send := func() error { return invoke(ctx, name, request, response, conn, options...) }
		if path.Base(name) != method {
			return send()
		}
		return around(request, response, send)
	}))
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func all[T any](t *testing.T, items iter.Seq2[T, error]) []T {
	t.Helper()
	var collected []T
	for item, err := range items {
		collected = append(collected, must(item, err)(t))
	}
	return collected
}

func errorOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func wantMessages(t *testing.T, got []dreamd.Message, want ...json.RawMessage) {
	t.Helper()
	texts := dreamd.As(got, func(raw any) json.RawMessage { return raw.(json.RawMessage) })
	wantEqual(t, fmt.Sprintf("%s", texts), fmt.Sprintf("%s", want))
}

func said(role, text string) json.RawMessage {
	return fmt.Appendf(nil, `{"role":%q,"content":%q}`, role, text)
}

func system(text string) json.RawMessage { return said("system", text) }
func user(text string) json.RawMessage   { return said("user", text) }
func answer(text string) json.RawMessage { return said("assistant", text) }

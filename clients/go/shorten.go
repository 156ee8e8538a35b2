package dreamd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strings"

	pb "example.com/dreamd/gen/dreamdv1"
)

const (
	mostErrorBytes  = 4000
	mostStringBytes = 1000
	mostItems       = 3
)

var errNotAboutLength = errors.New("the provider's error is not about length")

// Shorten hands back the error that the provider gave for the last context: an SDK's, or any whose text has the status
// and body. If it says that the request was too long, Shorten returns a shorter context, and later ones are shorter
// too. Otherwise it returns providerErr itself. If the sidecar fails, the error matches both that failure and providerErr.
func (s *Session) Shorten(ctx context.Context, providerErr error) (*Context, error) {
	if providerErr == nil {
		return nil, invalid("Shorten needs the provider's error, and got nil")
	}
	text := providerErrorText(providerErr)
	if text == "" || ctx.Err() != nil {
		return nil, providerErr
	}
	shorter, err := s.exchange(func(spec *pb.SessionSpec, digest, cursor string) (answer, error) {
		request := &pb.GetContextRequest{SessionId: s.id, ProviderError: text, Spec: spec, SpecDigest: digest, Cursor: cursor}
		response, err := s.getContext(ctx, request)
		if err == nil && !response.NeedsSpec && !response.WasTooLong {
			return nil, errNotAboutLength // the caller may send its context again, so that one stays the last
		}
		return response, err
	})
	switch {
	case errors.Is(err, errNotAboutLength):
		return nil, providerErr
	case err != nil:
		return nil, errors.Join(err, providerErr)
	}
	return shorter, nil
}

// sdkError is an error of either official SDK. Its own text will not do: OpenAI's lacks the body, and Anthropic's has
// the URL, which may hold a key.
type sdkError interface {
	error
	sdkResponse
}

// providerErrorText is empty if there is nothing to hand back.
func providerErrorText(err error) string {
	if _, isUnanswered := errors.AsType[*url.Error](err); isUnanswered {
		return ""
	}
	refusal, ok := errors.AsType[sdkError](err)
	if !ok {
		text := err.Error()
		if _, body, isFromStream := strings.Cut(text, "received error while streaming: "); isFromStream {
			text = body
		}
		return clipped(text)
	}
	status, body := field[int](refusal, "StatusCode"), refusal.RawJSON()
	if status == http.StatusUnauthorized { // its body may quote the key
		return ""
	}
	// OpenAI's SDK parses only a body's `error`, which some servers lack. It keeps the whole in memory.
	if response := field[*http.Response](refusal, "Response"); body == "" && response != nil && response.Body != nil {
		whole, _ := io.ReadAll(response.Body)
		body, response.Body = string(whole), io.NopCloser(bytes.NewReader(whole))
	}
	return fmt.Sprintf("Error code: %d - %s", status, clipped(body))
}

// clipped bounds a body, which may echo the whole prompt. Its parts are clipped first, so that it stays JSON.
func clipped(body string) string {
	var parsed any
	if len(body) > mostErrorBytes && json.Unmarshal([]byte(body), &parsed) == nil {
		body, _ = marshal(clippedParts(parsed))
	}
	return validText(body[:min(len(body), mostErrorBytes)])
}

func clippedParts(value any) any {
	switch value := value.(type) {
	case string:
		return value[:min(len(value), mostStringBytes)]
	case []any:
		value = value[:min(len(value), mostItems)]
		for at, item := range value {
			value[at] = clippedParts(item)
		}
		return value
	case map[string]any:
		for name, member := range value {
			value[name] = clippedParts(member)
		}
	}
	return value
}

// field reads a struct of an SDK that this package does not import. It is zero if there is no such field.
func field[T any](owner any, name string) (value T) {
	if fields := reflect.Indirect(reflect.ValueOf(owner)); fields.Kind() == reflect.Struct {
		if found := fields.FieldByName(name); found.IsValid() {
			value, _ = reflect.TypeAssert[T](found)
		}
	}
	return value
}

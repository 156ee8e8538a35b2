package dreamd_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"example.com/dreamd"
)

// exported returns a deleted session and its export, which is several parts long.
func exported(t *testing.T) (*dreamd.Session, string) {
	session := connect(t).Session(newID())
	image := map[string]any{"type": "image_url", "image_url": map[string]any{"url": "data:image/png;base64," + strings.Repeat("QUJD", 300_000)}}
	must(session.Append(t.Context(), []any{map[string]any{"role": "user", "content": []any{image}}, answer("A cat.")}))(t)
	var export strings.Builder
	wantError(t, session.Export(t.Context(), &export), nil)
	must(session.Delete(t.Context()))(t)
	return session, export.String()
}

func TestImportTakesAFileAsAnEditorSavesIt(t *testing.T) {
	_, export := exported(t)
	saved := "\ufeff" + strings.TrimSpace(strings.ReplaceAll(export, "\n", "\r\n\r\n"))
	client := connect(t)
	wantEqual(t, must(client.Import(t.Context(), strings.NewReader(saved)))(t).LastSequence, 2)
	wantEqual(t, must(client.Import(t.Context(), strings.NewReader(export)))(t).Created, false)
}

func TestCheckedOrBrokenImportStoresNothing(t *testing.T) {
	session, export := exported(t)
	client, broken := connect(t), errors.New("broken")
	wantEqual(t, must(client.CheckImport(t.Context(), strings.NewReader(export)))(t).SessionId, session.ID())
	wantError(t, errorOf(client.Import(t.Context(), io.MultiReader(strings.NewReader(export), iotest.ErrReader(broken)))), broken)
	wantError(t, errorOf(client.Import(t.Context(), strings.NewReader("nonsense\n"+export))), dreamd.ErrInvalidInput)
	wantError(t, errorOf(session.Info(t.Context())), dreamd.ErrNotFound)
}

func TestImportOverwritesNothing(t *testing.T) {
	session, export := exported(t)
	must(session.Append(t.Context(), user("Other")))(t)
	wantError(t, errorOf(connect(t).Import(t.Context(), strings.NewReader(export))), dreamd.ErrAlreadyExists)
}

type brokenStream struct{ grpc.ClientStream }

func (brokenStream) SendMsg(any) error { return status.Error(codes.Unavailable, "lost") }

func breakFirstStream() dreamd.ClientOption {
	broke := false
	return dreamd.WithDialOptions(grpc.WithStreamInterceptor(func(
		ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer,
		options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		if !broke {
			broke, stream = true, brokenStream{stream}
		}
		return stream, err
	}))
}

func TestInterruptedImportStartsAgainOnlyIfItCanSeek(t *testing.T) {
	_, export := exported(t)
	pipe := io.MultiReader(strings.NewReader(export))
	wantError(t, errorOf(connect(t, breakFirstStream()).Import(t.Context(), pipe)), dreamd.ErrUnavailable)
	wantEqual(t, must(connect(t, breakFirstStream()).Import(t.Context(), strings.NewReader(export)))(t).Created, true)
}

func TestExportReportsAWriterThatFails(t *testing.T) {
	session := connect(t).Session(newID())
	must(session.Append(t.Context(), user("Hi")))(t)
	reader, writer := io.Pipe()
	reader.Close()
	wantError(t, session.Export(t.Context(), writer), io.ErrClosedPipe)
}

package dreamd

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	pb "example.com/dreamd/gen/dreamdv1"
)

const importPartBytes = 1 << 20

// Export writes a lossless copy of the session, as JSON Lines. After an error, what was written is incomplete.
func (s *Session) Export(ctx context.Context, w io.Writer) error {
	request := &pb.ExportSessionRequest{SessionId: s.id}
	var away outage
	for {
		var started bool
		var writeErr error
		err := receive(ctx, s.client, s.client.service.ExportSession, request, func(part *pb.ExportSessionResponse) bool {
			started = true
			_, writeErr = io.WriteString(w, strings.Join(append(part.Lines, ""), "\n"))
			return writeErr == nil
		})
		if err == nil || started {
			return cmp.Or(writeErr, err)
		}
		if err := away.rideOut(ctx, s.client, err); err != nil {
			return s.notice(err)
		}
	}
}

// Import creates one session from its export, whole or not at all. If the connection breaks midway, it starts again
// only if r can seek.
func (c *Client) Import(ctx context.Context, r io.Reader) (*Imported, error) {
	return c.importFrom(ctx, r, false)
}

// CheckImport answers as [Client.Import] would, and stores nothing.
func (c *Client) CheckImport(ctx context.Context, r io.Reader) (*Imported, error) {
	return c.importFrom(ctx, r, true)
}

func (c *Client) importFrom(ctx context.Context, r io.Reader, dryRun bool) (*Imported, error) {
	source := &rereader{Reader: r}
	var away outage
	for {
		imported, err := c.importOnce(ctx, source, dryRun)
		if err == nil || !source.backToStart() {
			return imported, err
		}
		if err := away.rideOut(ctx, c, err); err != nil {
			return nil, err
		}
	}
}

func (c *Client) importOnce(ctx context.Context, r io.Reader, dryRun bool) (*Imported, error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	stream, err := c.service.ImportSession(ctx)
	if err != nil {
		return nil, c.translate(ctx, err)
	}
	for lines, more := bufio.NewReader(r), true; more; {
		part := &pb.ImportSessionRequest{DryRun: dryRun}
		if part.Lines, more, err = nextPart(lines); err != nil {
			return nil, fmt.Errorf("dreamd: reading the export: %w", err)
		}
		if err := stream.Send(part); err == io.EOF {
			break // the sidecar has answered early
		} else if err != nil {
			return nil, c.translate(ctx, err)
		}
	}
	imported, err := stream.CloseAndRecv()
	return imported, c.translate(ctx, err)
}

func nextPart(r *bufio.Reader) (lines []string, more bool, err error) {
	for size := 0; size < importPartBytes; {
		line, err := r.ReadString('\n')
		if line = strings.TrimSpace(strings.TrimPrefix(line, byteOrderMark)); line != "" {
			lines, size = append(lines, line), size+len(line)
		}
		if err == io.EOF {
			return lines, false, nil
		} else if err != nil {
			return nil, false, err
		}
	}
	return lines, true, nil
}

// rereader counts what was read, to go back over it.
type rereader struct {
	io.Reader
	read int64
}

func (r *rereader) Read(buffer []byte) (int, error) {
	count, err := r.Reader.Read(buffer)
	r.read += int64(count)
	return count, err
}

func (r *rereader) backToStart() bool {
	if seeker, ok := r.Reader.(io.Seeker); ok {
		if _, err := seeker.Seek(-r.read, io.SeekCurrent); err == nil {
			r.read = 0
		}
	}
	return r.read == 0
}

package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	gorilla "github.com/gorilla/websocket"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/kubernetes/scheme"

	"paddock/backend"
	"paddock/internal/util/ringbuf"
	"paddock/internal/util/termsafe"
)

// stderrTailSize is how much of the end of a program's standard error is kept.
const stderrTailSize = 1 << 10

// A stream is the standard input and output of a program in a pod. It uses the
// protocol that an API server passes straight on to the node.
type stream struct {
	conn    *gorilla.Conn
	writeMu sync.Mutex

	message io.Reader // the unread part of a message of standard output
	stderr  *ringbuf.Buffer
	readErr error // why the stream has ended
}

func newStream(conn *gorilla.Conn) *stream {
	return &stream{conn: conn, stderr: ringbuf.New(stderrTailSize)}
}

// exec starts a program in one of a pod's containers.
func (p *pod) exec(ctx context.Context, container string, command ...string) (*stream, error) {
	options := &core.PodExecOptions{Container: container, Command: command, Stdin: true, Stdout: true, Stderr: true}
	address := p.run.client.Get().AbsPath(p.collection, p.GetName(), "exec").VersionedParams(options, scheme.ParameterCodec).URL()
	request, err := http.NewRequestWithContext(withoutLogging(ctx), http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	conn, err := p.run.upgrade(request)
	if err != nil {
		return nil, err
	}
	return newStream(conn), nil
}

func (s *stream) Read(p []byte) (int, error) {
	for s.readErr == nil {
		if s.message != nil {
			n, err := s.message.Read(p)
			if err != nil {
				s.message = nil
			}
			if n > 0 || len(p) == 0 {
				return n, nil
			}
			continue
		}
		err := s.nextMessage()
		if errors.Is(err, net.ErrClosed) {
			s.readErr = err // this side closed the stream, and knows why
		} else if err != nil {
			// A stream ends without a status only if the connection to the pod breaks, which no agent can cause.
			s.readErr = fmt.Errorf("%w: the stream broke: %w", backend.ErrNotStarted, err)
		}
	}
	return 0, s.readErr
}

// nextMessage reads the start of a message of standard output, or all of any other message.
func (s *stream) nextMessage() error {
	_, message, err := s.conn.NextReader()
	if err != nil {
		return err
	}
	var channel [1]byte
	if _, err := io.ReadFull(message, channel[:]); errors.Is(err, io.EOF) {
		return nil
	}
	switch channel[0] {
	case remotecommand.StreamStdOut:
		s.message = message
	case remotecommand.StreamStdErr:
		_, err = io.Copy(s.stderr, message)
	case remotecommand.StreamErr:
		var status meta.Status
		if json.NewDecoder(io.LimitReader(message, 64<<10)).Decode(&status) == nil {
			s.readErr = statusError(status)
		}
	}
	return err
}

// statusError turns the status that ends a stream into an error that says who ended the program.
func statusError(status meta.Status) error {
	if status.Status == meta.StatusSuccess || status.Reason == remotecommand.NonZeroExitCodeReason {
		return io.EOF
	}
	why := termsafe.Line(status.Message)
	// The kubelet reports every failure of the runtime as an internal error, so only the message tells them apart.
	runtimeRan := strings.Contains(status.Message, "OCI runtime exec failed")
	boxIsGone := containsAny(status.Message, "stopped", "not running", "does not exist", "exited", "connecting to control server", "urpc")
	if runtimeRan && !boxIsGone {
		// The runtime reached a living box, and something in the box kept the program from starting.
		return fmt.Errorf("%w: %s", io.ErrUnexpectedEOF, why)
	}
	return fmt.Errorf("%w: %s", backend.ErrNotStarted, why)
}

func (s *stream) Write(p []byte) (n int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	for n < len(p) {
		piece := p[n:min(len(p), n+maxFrame)]
		w, err := s.conn.NextWriter(gorilla.BinaryMessage)
		if err != nil {
			return n, err
		}
		// Close reports a failed write.
		_, _ = w.Write([]byte{remotecommand.StreamStdIn})
		_, _ = w.Write(piece)
		if err := w.Close(); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (s *stream) Close() error { return s.conn.Close() }

// explain turns an io.EOF from Read into a programError, if the program wrote to its standard error.
func (s *stream) explain(err error) error {
	if text := termsafe.Line(string(s.stderr.Bytes())); text != "" && errors.Is(err, io.EOF) {
		return &programError{text}
	}
	return err
}

// A programError is the message of a program that ran and failed. A retry would not help.
type programError struct{ text string }

func (e *programError) Error() string { return e.text }

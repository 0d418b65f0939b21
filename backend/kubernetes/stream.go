package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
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

// complaintSize is how much of the end of a program's standard error is kept.
const complaintSize = 1 << 10

// A stream is the standard input and output of a program in a pod. It uses the
// protocol that an API server passes straight on to the node.
type stream struct {
	conn    *gorilla.Conn
	writing sync.Mutex

	message    io.Reader // the rest of a piece of output
	complaints *ringbuf.Buffer
	end        error
}

// exec starts a program in one of a pod's containers.
func (p *pod) exec(ctx context.Context, container string, command ...string) (*stream, error) {
	options := &core.PodExecOptions{Container: container, Command: command, Stdin: true, Stdout: true, Stderr: true}
	address := p.run.client.Get().AbsPath(p.collection, p.GetName(), "exec").VersionedParams(options, scheme.ParameterCodec).URL()
	request, err := http.NewRequestWithContext(quiet(ctx), http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	conn, err := p.run.upgrade(request)
	if err != nil && containsAny(err.Error(), "403 Forbidden") && containsAny(err.Error(), " cannot ") {
		return nil, &rightsError{err}
	} else if err != nil {
		return nil, err
	}
	return &stream{conn: conn, complaints: ringbuf.New(complaintSize)}, nil
}

func (s *stream) Read(p []byte) (int, error) {
	for s.end == nil {
		if s.message != nil {
			n, err := s.message.Read(p)
			if err != nil {
				s.message = nil
			}
			if n > 0 || len(p) == 0 {
				return n, nil
			}
		} else if err := s.next(); errors.Is(err, net.ErrClosed) {
			s.end = err // by this side, which knows why
		} else if err != nil {
			// Only the way to the pod breaks without a word. No agent can bring that about.
			s.end = fmt.Errorf("%w: the stream broke: %w", backend.ErrNotStarted, err)
		}
	}
	return 0, s.end
}

// next reads the start of a message, and all of one that is not output.
func (s *stream) next() error {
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
		_, err = io.Copy(s.complaints, message)
	case remotecommand.StreamErr:
		var status meta.Status
		if json.NewDecoder(io.LimitReader(message, 64<<10)).Decode(&status) == nil {
			s.end = s.outcome(status)
		}
	}
	return err
}

// outcome says whose doing the end of a program was.
func (s *stream) outcome(status meta.Status) error {
	if status.Status == meta.StatusSuccess || status.Reason == remotecommand.NonZeroExitCodeReason {
		return io.EOF
	}
	why := termsafe.Line(status.Message)
	// The runtime reached a living box, and what it found there was in the way.
	if containsAny(status.Message, "OCI runtime exec failed") && !containsAny(status.Message, "stopped", "not running", "does not exist", "exited", "connecting to control server", "urpc") {
		return fmt.Errorf("%w: %s", io.ErrUnexpectedEOF, why)
	}
	return fmt.Errorf("%w: %s", backend.ErrNotStarted, why)
}

func (s *stream) Write(p []byte) (n int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	for n < len(p) {
		piece := p[n:min(len(p), n+maxFrame)]
		w, err := s.conn.NextWriter(gorilla.BinaryMessage)
		if err == nil {
			_, _ = w.Write([]byte{remotecommand.StreamStdIn})
			_, _ = w.Write(piece)
			err = w.Close()
		}
		if err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (s *stream) Close() error { return s.conn.Close() }

// explain adds what the program complained of to an error from Read.
func (s *stream) explain(err error) error {
	if said := termsafe.Line(string(s.complaints.Bytes())); said != "" && errors.Is(err, io.EOF) {
		return &programError{said}
	}
	return err
}

// A programError is the complaint of a program that ran and gave up.
type programError struct{ text string }

func (e *programError) Error() string { return e.text }

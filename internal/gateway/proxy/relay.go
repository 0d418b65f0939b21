package proxy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
)

// A Conn is the box's end of a TCP connection.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Relay carries a dialled flow until it ends, and closes inside. abort resets inside.
func (f *Flow) Relay(inside Conn, abort func()) {
	defer inside.Close()
	f.onCut(abort)
	if f.lookups {
		f.exit.answerStream(inside)
		return
	}
	var refused atomic.Bool
	greeting := make(chan []byte, 1)
	var down sync.WaitGroup
	down.Go(func() {
		n, err := copyReplies(inside, f.outside.Conn, greeting)
		if f.received.Add(n); refused.Load() {
			return
		} else if err != nil || inside.CloseWrite() != nil {
			f.cut(errBroken)
		}
	})
	defer down.Wait()

	guard := newGuard(f.target, f.outside.forwarder, inside, f.outside.Conn, greeting)
	// An address has no name to hold the box to, and "*" permits every name
	// that a public host could serve.
	guard.off = f.outside.forwarder == nil && (f.target.Name == "" || f.rule.Anywhere() && f.outside.public)
	err := guard.run()
	f.sent.Add(guard.sent)
	if r, ok := errors.AsType[*refusal](err); ok {
		refused.Store(true)
		f.report(r)
		Reset(f.outside.Conn)
		// The deadline frees a copy that is stuck on a box which does not read.
		_ = inside.SetDeadline(time.Now().Add(time.Second))
		down.Wait()
		r.tell(inside)
	} else if half, ok := f.outside.Conn.(Conn); err != nil || !ok {
		f.cut(errBroken)
	} else {
		_ = half.CloseWrite() // if the host has gone, the other copy finds out
	}
}

// copyReplies copies all that the host says. The start of it also goes to
// greeting, as soon as there is enough to tell how HTTP or TLS will go on.
func copyReplies(to io.Writer, from io.Reader, greeting chan<- []byte) (int64, error) {
	start, seen := make([]byte, 2048), 0
	var err error
	for err == nil && (seen == 0 || start[0] == 'H' && seen < len(switching) || start[0] == recordHandshake && seen < retryEnd) {
		var n int
		if n, err = from.Read(start[seen:]); n > 0 {
			_, failure := to.Write(start[seen : seen+n])
			err, seen = errors.Join(failure, err), seen+n
		}
	}
	if greeting <- start[:seen]; errors.Is(err, io.EOF) {
		return int64(seen), nil
	} else if err != nil {
		return int64(seen), err
	}
	n, err := io.Copy(to, from)
	return int64(seen) + n, err
}

// A refusal ends an allowed connection for what the box sent on it.
type refusal struct {
	reason string
	asked  string // the other name that the box gave, if that is why
	tls    bool
}

func (r *refusal) Error() string { return r.reason }

func (f *Flow) report(r *refusal) {
	event := f.event(backend.EventRequest, backend.Denied)
	event.Rule, event.Reason = "", r.reason
	if name, ok := allowlist.Name(r.asked); ok {
		event.Name = name
	} else if r.asked != "" {
		event.Name = quoted(r.asked)
	}
	f.exit.gateway.log.add(event)
}

// tell gives the box the error in its own protocol.
func (r *refusal) tell(inside Conn) {
	if r.tls {
		_, _ = io.WriteString(inside, accessDenied)
	} else {
		body := "Paddock refused this request: " + r.reason + ".\n"
		_, _ = fmt.Fprintf(inside, "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
	}
	// To close with bytes unread would reset the connection, and lose the answer.
	_ = inside.CloseWrite()
	_, _ = io.CopyN(io.Discard, inside, 1<<20)
}

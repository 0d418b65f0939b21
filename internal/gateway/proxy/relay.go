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
	if f.isDNS {
		f.egress.answerStream(inside)
		return
	}
	var refused atomic.Bool
	replyStart := make(chan []byte, 1)
	var replies sync.WaitGroup
	replies.Go(func() {
		n, err := copyReplies(inside, f.outside.Conn, replyStart)
		f.received.Add(n)
		if refused.Load() {
			return
		}
		if err == nil {
			err = inside.CloseWrite()
		}
		if err != nil {
			f.cut(errBroken)
		}
	})
	defer replies.Wait()

	inspector := newInspector(f.target, f.outside.forwarder, inside, f.outside.Conn, replyStart)
	inspector.off = !f.needsInspection()
	err := inspector.run()
	f.sent.Add(inspector.sent)
	if r, ok := errors.AsType[*refusal](err); ok {
		refused.Store(true)
		f.recordRefusal(r)
		Reset(f.outside.Conn)
		// The deadline frees a copy that is stuck on a box which does not read.
		_ = inside.SetDeadline(time.Now().Add(time.Second))
		replies.Wait()
		r.sendTo(inside)
		return
	}
	outside, canHalfClose := f.outside.Conn.(Conn)
	if err != nil || !canHalfClose {
		f.cut(errBroken)
		return
	}
	_ = outside.CloseWrite() // if the host has gone, the copy of its replies finds out
}

func (f *Flow) needsInspection() bool {
	switch {
	case f.outside.forwarder != nil:
		return true // the requests must be rewritten for the proxy
	case f.target.Name == "":
		return false // there is no name to check
	}
	// "*" allows every name that a public host could serve.
	return !f.rule.Anywhere() || !f.outside.public
}

// copyReplies copies all that the host sends. The first bytes also go to
// replyStart, as soon as there are enough to tell how HTTP or TLS will go on.
func copyReplies(to io.Writer, from io.Reader, replyStart chan<- []byte) (int64, error) {
	start := make([]byte, 2048)
	seen := 0
	var err error
	for err == nil && !isEnoughOfReply(start[:seen]) {
		var n int
		n, err = from.Read(start[seen:])
		if n > 0 {
			_, failure := to.Write(start[seen : seen+n])
			err = errors.Join(failure, err)
			seen += n
		}
	}
	replyStart <- start[:seen]
	if errors.Is(err, io.EOF) {
		return int64(seen), nil
	}
	if err != nil {
		return int64(seen), err
	}
	n, err := io.Copy(to, from)
	return int64(seen) + n, err
}

// isEnoughOfReply reports whether start shows if the host switches protocols, or asks for a second ClientHello.
func isEnoughOfReply(start []byte) bool {
	switch {
	case len(start) == 0:
		return false
	case start[0] == switching[0]:
		return len(start) >= len(switching)
	case start[0] == recordHandshake:
		return len(start) >= serverRandomEnd
	}
	return true
}

// A refusal ends an allowed connection for what the box sent on it.
type refusal struct {
	reason string
	asked  string // the other name that the box gave, if that is why
	tls    bool
}

func (r *refusal) Error() string { return r.reason }

func (f *Flow) recordRefusal(r *refusal) {
	event := f.event(backend.EventRequest, backend.Denied)
	event.Rule = ""
	event.Reason = r.reason
	if name, ok := allowlist.Name(r.asked); ok {
		event.Name = name
	} else if r.asked != "" {
		event.Name = quoted(r.asked)
	}
	f.egress.gateway.log.add(event)
}

// sendTo gives the box the refusal in its own protocol.
func (r *refusal) sendTo(inside Conn) {
	if r.tls {
		_, _ = io.WriteString(inside, accessDenied)
	} else {
		body := "Paddock refused this request: " + r.reason + ".\n"
		const head = "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
		_, _ = fmt.Fprintf(inside, head+"%s", len(body), body)
	}
	// To close with bytes unread would reset the connection, and lose the answer.
	_ = inside.CloseWrite()
	_, _ = io.CopyN(io.Discard, inside, 1<<20)
}

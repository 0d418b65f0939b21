package channel

import (
	"bufio"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"paddock/internal/wire"
)

// A stream carries many requests at once over one connection.
type stream struct {
	conn    io.ReadWriteCloser
	writing chan struct{} // held while a frame is written
	broken  chan struct{}

	mu      sync.Mutex
	err     error
	pending map[uint64]chan *wire.Reply
}

var errOverdue = errors.New("a reply is overdue")

var frames = sync.Pool{New: func() any { return new([]byte) }}

func newStream(conn io.ReadWriteCloser) *stream {
	s := &stream{conn: conn, writing: make(chan struct{}, 1), broken: make(chan struct{}), pending: map[uint64]chan *wire.Reply{}}
	go s.read()
	return s
}

func (s *stream) read() {
	reader := bufio.NewReader(s.conn)
	for {
		reply := new(wire.Reply)
		tag, err := wire.ReadFrame(reader, wire.MaxReply, reply)
		if err != nil {
			s.fail(err)
			return
		}
		s.mu.Lock()
		waiter := s.pending[tag]
		delete(s.pending, tag)
		s.mu.Unlock()
		if waiter == nil {
			s.fail(wire.ErrMalformed)
			return
		}
		waiter <- reply
	}
}

func (s *stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
		close(s.broken)
		s.conn.Close()
	}
}

func (s *stream) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// roundTrip breaks the stream when ctx's deadline passes, so that the next try
// attaches afresh. Cancelling ctx leaves the stream to its other users.
func (s *stream) roundTrip(ctx context.Context, tag uint64, r *wire.Request) (*wire.Reply, error) {
	deadline, _ := ctx.Deadline()
	overdue := time.AfterFunc(time.Until(deadline), func() { s.fail(errOverdue) })
	defer overdue.Stop()

	waiter := make(chan *wire.Reply, 1)
	select {
	case s.writing <- struct{}{}:
		s.mu.Lock()
		s.pending[tag] = waiter
		s.mu.Unlock()
		frame := frames.Get().(*[]byte)
		*frame = wire.Frame(*frame, tag, r)
		if _, err := s.conn.Write(*frame); err != nil {
			s.fail(err)
		}
		frames.Put(frame)
		<-s.writing
	case <-s.broken:
	case <-ctx.Done():
	}

	select {
	case reply := <-waiter:
		return reply, nil
	case <-s.broken:
	case <-ctx.Done():
	}
	if len(waiter) > 0 {
		return <-waiter, nil
	}
	if time.Now().Before(deadline) {
		return nil, errors.Join(s.failure(), ctx.Err())
	}
	s.fail(errOverdue)
	<-ctx.Done()
	return nil, errOverdue
}

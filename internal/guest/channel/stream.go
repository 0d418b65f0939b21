package channel

import (
	"bufio"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"paddock/internal/guest/wire"
)

// A stream carries many requests at once over one connection.
type stream struct {
	conn    io.ReadWriteCloser
	writing chan struct{} // held while a frame is written
	broken  chan struct{}

	mu      sync.Mutex
	err     error
	pending map[uint64]awaited
}

// An awaited reply stays so although its caller has left.
type awaited struct {
	reply   chan<- *wire.Reply
	overdue *time.Timer
}

var errOverdue = errors.New("a reply is overdue")

var frames = sync.Pool{New: func() any { return new([]byte) }}

func newStream(conn io.ReadWriteCloser) *stream {
	s := &stream{conn: conn, writing: make(chan struct{}, 1), broken: make(chan struct{}), pending: map[uint64]awaited{}}
	go s.read()
	return s
}

func (s *stream) read() {
	for reader := bufio.NewReader(s.conn); ; {
		if err := s.deliver(reader); err != nil {
			s.fail(err)
			return
		}
	}
}

// deliver makes room for a frame only if it is awaited, and so has to end in time.
func (s *stream) deliver(reader *bufio.Reader) error {
	tag, err := wire.NextTag(reader)
	if err != nil {
		return err
	}
	s.mu.Lock()
	w, asked := s.pending[tag]
	delete(s.pending, tag)
	s.mu.Unlock()
	if !asked {
		return wire.ErrMalformed
	}
	defer w.overdue.Stop()
	reply := new(wire.Reply)
	if _, err = wire.ReadFrame(reader, wire.MaxReply, reply); err == nil {
		w.reply <- reply
	}
	return err
}

func (s *stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
		close(s.broken)
		s.conn.Close()
		for _, w := range s.pending {
			w.overdue.Stop()
		}
	}
}

func (s *stream) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// await expects a reply, and breaks the stream if none has come when it is due,
// so that the next try attaches afresh.
func (s *stream) await(tag uint64, due time.Time, reply chan<- *wire.Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.pending[tag] = awaited{reply, s.failAt(due)}
	}
}

func (s *stream) failAt(t time.Time) *time.Timer {
	return time.AfterFunc(time.Until(t), func() { s.fail(errOverdue) })
}

func (s *stream) write(ctx context.Context, tag uint64, r *wire.Request) {
	frame := frames.Get().(*[]byte)
	defer frames.Put(frame)
	*frame = wire.Frame(*frame, tag, r)
	deadline, _ := ctx.Deadline()
	defer s.failAt(deadline).Stop()
	if _, err := s.conn.Write(*frame); err != nil {
		s.fail(err)
	}
}

// roundTrip needs a ctx that ends when the reply is due, if not before. Ending
// earlier leaves the stream to its other users, unless a frame is half written.
func (s *stream) roundTrip(ctx context.Context, due time.Time, tag uint64, r *wire.Request) (*wire.Reply, error) {
	waiter := make(chan *wire.Reply, 1)
	select {
	case s.writing <- struct{}{}:
		if ctx.Err() == nil {
			s.await(tag, due, waiter)
			s.write(ctx, tag, r)
		}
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
	if time.Now().Before(due) {
		return nil, errors.Join(s.failure(), ctx.Err())
	}
	s.fail(errOverdue)
	<-ctx.Done()
	return nil, errOverdue
}

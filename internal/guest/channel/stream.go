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
	writing chan struct{} // a lock that is held while a frame is written
	broken  chan struct{} // closed when err is set

	mu      sync.Mutex
	err     error
	pending map[uint64]pendingReply // by tag
}

// A pendingReply is a reply that the guest owes. It is still owed after its caller has left.
type pendingReply struct {
	reply chan<- *wire.Reply
	// overdue breaks the stream if the reply is not whole when it is due.
	overdue *time.Timer
}

var errOverdue = errors.New("a reply is overdue")

var frameBuffers = sync.Pool{New: func() any { return new([]byte) }}

func newStream(conn io.ReadWriteCloser) *stream {
	s := &stream{conn: conn, writing: make(chan struct{}, 1), broken: make(chan struct{}), pending: map[uint64]pendingReply{}}
	go s.readReplies()
	return s
}

func (s *stream) readReplies() {
	reader := bufio.NewReader(s.conn)
	for {
		if err := s.readReply(reader); err != nil {
			s.fail(err)
			return
		}
	}
}

// readReply reads one frame, and hands it to its caller. It allocates memory only for
// a reply that is owed, so a guest can hold that memory only until the reply is due.
func (s *stream) readReply(reader *bufio.Reader) error {
	tag, err := wire.NextTag(reader)
	if err != nil {
		return err
	}
	pending, ok := s.takePending(tag)
	if !ok {
		return wire.ErrMalformed
	}
	defer pending.overdue.Stop()
	reply := new(wire.Reply)
	if _, err := wire.ReadFrame(reader, wire.MaxReply, reply); err != nil {
		return err
	}
	pending.reply <- reply
	return nil
}

func (s *stream) takePending(tag uint64) (pendingReply, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pending, ok := s.pending[tag]
	delete(s.pending, tag)
	return pending, ok
}

// fail breaks the stream, unless it is broken already.
func (s *stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err = err
	close(s.broken)
	s.conn.Close()
	for _, pending := range s.pending {
		pending.overdue.Stop()
	}
}

// failure returns why the stream broke, or nil if it works.
func (s *stream) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// expect records that a reply is owed. If none has come when it is due, the stream breaks, so that the next try attaches again.
func (s *stream) expect(tag uint64, due time.Time, reply chan<- *wire.Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.pending[tag] = pendingReply{reply: reply, overdue: s.failAt(due)}
	}
}

func (s *stream) failAt(t time.Time) *time.Timer {
	return time.AfterFunc(time.Until(t), func() { s.fail(errOverdue) })
}

// write sends one frame. It breaks the stream if that fails, or is not finished at ctx's deadline.
func (s *stream) write(ctx context.Context, tag uint64, r *wire.Request) {
	frame := frameBuffers.Get().(*[]byte)
	defer frameBuffers.Put(frame)
	*frame = wire.Frame(*frame, tag, r)
	deadline, _ := ctx.Deadline()
	stuck := s.failAt(deadline)
	defer stuck.Stop()
	if _, err := s.conn.Write(*frame); err != nil {
		s.fail(err)
	}
}

// roundTrip sends a request and waits for its reply. The context must end when the reply is due, if not before.
// If it ends earlier, the stream stays usable for other calls, unless the frame is still half written at the context's deadline.
func (s *stream) roundTrip(ctx context.Context, due time.Time, tag uint64, r *wire.Request) (*wire.Reply, error) {
	replies := make(chan *wire.Reply, 1)
	select {
	case s.writing <- struct{}{}:
		if ctx.Err() == nil {
			s.expect(tag, due, replies)
			s.write(ctx, tag, r)
		}
		<-s.writing
	case <-s.broken:
	case <-ctx.Done():
	}

	select {
	case reply := <-replies:
		return reply, nil
	case <-s.broken:
	case <-ctx.Done():
	}
	// A reply that came together with the failure still counts.
	if len(replies) > 0 {
		return <-replies, nil
	}
	if time.Now().Before(due) {
		return nil, errors.Join(s.failure(), ctx.Err())
	}
	s.fail(errOverdue)
	<-ctx.Done() // the caller recognizes a timeout by its context, which ends at the same moment
	return nil, errOverdue
}

//go:build linux || windows

package daemon

import (
	"bufio"
	"io"
	"os"
	"sync"
	"time"

	"paddock/internal/guest/self"
	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

// maxUnauthenticated bounds the connections that have not yet proved that they come
// from the host. Anything in the box can connect to the guest's socket.
const maxUnauthenticated = 32

// reservedThreads is how many system calls may block at once in a box that has used up its processes.
// On a slow machine any call can block. Ending one command takes a thread for each direction of the host's stream,
// each of the two outputs, the wait for the exit, the search for its processes, the poller and the scheduler.
const reservedThreads = 8

// Serve reads a key from standard input, and serves requests on standard input and output.
// When that stream ends the guest carries on, so that the host can attach again through its socket.
func Serve([]string) error {
	self.SurviveSignals()
	in, out := socket.HostStream()
	var key wire.Key
	if _, err := io.ReadFull(in, key[:]); err != nil {
		return err
	}
	listener, err := socket.ListenGuest(key.Name())
	if err != nil {
		return err
	}
	s, err := newServer()
	if err != nil {
		return err
	}
	self.ReserveThreads(reservedThreads)
	go func() {
		s.serveStream(in, out)
		in.Close()
		out.Close()
	}()
	return s.accept(listener, &key)
}

// accept serves each connection that proves that it holds the key.
func (s *server) accept(listener *socket.Listener, key *wire.Key) error {
	unauthenticated := make(chan struct{}, maxUnauthenticated)
	for {
		unauthenticated <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(socket.AuthTimeout))
			serve := s.authenticate(conn, key)
			<-unauthenticated
			if serve != nil {
				_ = conn.SetDeadline(time.Time{})
				serve()
			}
		}()
	}
}

// authenticate returns the function that serves conn, or nil if conn is not the host's.
func (s *server) authenticate(conn *os.File, key *wire.Key) func() {
	var mode [1]byte
	if _, err := conn.Read(mode[:]); err != nil {
		return nil
	}
	switch mode[0] {
	case wire.ModeStream:
		if err := key.Accept(conn); err != nil {
			return nil
		}
		return func() { s.serveStream(conn, conn) }
	case wire.ModeExchange:
		request := new(wire.Request)
		tag, err := key.OpenRequest(&deadlineRenewer{conn: conn}, request)
		if err != nil {
			return nil
		}
		return func() {
			reply := s.handle(request)
			_, _ = conn.Write(key.SealReply(tag, reply))
		}
	}
	return nil
}

// A deadlineRenewer renews a connection's deadline after each chunk, since a large request may come from
// a slow disc. A peer without the key is turned away long before it has sent a chunk.
type deadlineRenewer struct {
	conn *os.File
	read int // bytes since the last renewal
}

func (d *deadlineRenewer) Read(b []byte) (int, error) {
	n, err := d.conn.Read(b)
	d.read += n
	if d.read >= wire.MaxChunk {
		d.read = 0
		_ = d.conn.SetDeadline(time.Now().Add(socket.AuthTimeout))
	}
	return n, err
}

// serveStream answers each request as soon as it can, in any order.
func (s *server) serveStream(in io.Reader, out io.Writer) {
	var writing sync.Mutex
	reader := bufio.NewReader(in)
	for {
		request := new(wire.Request)
		tag, err := wire.ReadFrame(reader, wire.MaxRequest, request)
		if err != nil {
			return
		}
		go func() {
			reply := s.handle(request)
			writing.Lock()
			defer writing.Unlock()
			writeReply(out, tag, reply)
		}()
	}
}

// writeReply sends a reply, and recycles the buffer that holds its output.
func writeReply(out io.Writer, tag uint64, reply *wire.Reply) {
	var frame []byte
	if len(reply.Output[0]) > smallBufferSize {
		frame = takeLargeBuffer()
	}
	frame = wire.Frame(frame, tag, reply)
	_, _ = out.Write(frame)
	returnLargeBuffer(frame)
	returnLargeBuffer(reply.Output[0])
}

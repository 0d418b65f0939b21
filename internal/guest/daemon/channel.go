//go:build linux || windows

package daemon

import (
	"bufio"
	"errors"
	"io"
	"os"
	"strconv"
	"sync"
	"time"

	"paddock/internal/guest/wire"
)

// Anything in the box can connect to the guest's socket, so connections that
// have not yet proved themselves are few and short-lived.
const (
	maxStrangers = 32
	strangerTime = 10 * time.Second
)

// guestSpareThreads is how many system calls may block at once in a box that has used up its processes.
const guestSpareThreads = 4

// runServe reads a key from standard input and serves requests there. When
// that stream ends the guest carries on, for the host to attach again.
func runServe([]string) error {
	surviveSignals()
	in, out := hostStream()
	var key wire.Key
	if _, err := io.ReadFull(in, key[:]); err != nil {
		return err
	}
	l, err := listen(key.Name())
	if err != nil {
		return err
	}
	s, err := newServer()
	if err != nil {
		return err
	}
	spareThreads(guestSpareThreads)
	go func() {
		s.serveStream(in, out)
		in.Close()
		out.Close()
	}()
	return s.accept(l, &key)
}

// runDaemon starts a guest in the background, for a transport that can only
// run a program to its end. It returns once the guest listens.
func runDaemon([]string) error {
	var key wire.Key
	if _, err := io.ReadFull(os.Stdin, key[:]); err != nil {
		return err
	}
	return startDaemon(&key)
}

// awaitDaemon gives a new guest its key, and waits for it to answer.
func awaitDaemon(key *wire.Key, to io.Writer, from io.Reader) error {
	if _, err := to.Write(append(key[:], wire.Frame(nil, 0, &wire.Request{Op: wire.OpHello})...)); err != nil {
		return err
	}
	// A failure here may be a repeat finding its name taken; the host's next request tells.
	_, _ = wire.ReadFrame(from, wire.MaxReply, new(wire.Reply))
	return nil
}

// runRelay joins standard input and output to a guest's socket:
//
//	relay NAME PID
//
// It holds no secret. It first wakes PID, in case the agent stopped the guest.
func runRelay(args []string) error {
	surviveSignals()
	conn, err := dialGuest(args)
	if errors.Is(err, wire.ErrGone) {
		_, err := os.Stdout.Write([]byte{wire.RelayRefused})
		return err
	} else if err != nil {
		return err
	}
	if _, err := os.Stdout.Write([]byte{wire.RelayConnected}); err != nil {
		return err
	}
	return spliceStdio(conn)
}

// dialGuest takes the arguments of "relay". It returns wire.ErrGone if nothing listens.
func dialGuest(args []string) (*os.File, error) {
	if len(args) != 2 {
		return nil, errors.New("relay needs a name and a process id")
	}
	pid, _ := strconv.Atoi(args[1])
	return dialName(args[0], pid)
}

// splice joins conn to in and out, until its peer is done. It calls ended when in does.
func splice(conn io.ReadWriter, in io.Reader, out io.Writer, ended func()) error {
	// Plain copies: the kernel's shortcuts between files do not suit every runtime.
	type reader struct{ io.Reader }
	type writer struct{ io.Writer }
	go func() {
		_, _ = io.Copy(writer{conn}, reader{in})
		ended()
	}()
	_, err := io.Copy(writer{out}, reader{conn})
	return err
}

func (s *server) accept(l *listener, key *wire.Key) error {
	strangers := make(chan struct{}, maxStrangers)
	for {
		strangers <- struct{}{}
		conn, err := l.accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(strangerTime))
			serve := s.authenticate(conn, key)
			<-strangers
			if serve != nil {
				_ = conn.SetDeadline(time.Time{})
				serve()
			}
		}()
	}
}

// authenticate returns what to do with conn, or nil if it is not the host's.
func (s *server) authenticate(conn *os.File, key *wire.Key) func() {
	var mode [1]byte
	if _, err := conn.Read(mode[:]); err != nil {
		return nil
	}
	switch mode[0] {
	case wire.ModeStream:
		if key.Accept(conn) == nil {
			return func() { s.serveStream(conn, conn) }
		}
	case wire.ModeExchange:
		request := new(wire.Request)
		if tag, err := key.OpenRequest(&pacedReader{conn: conn}, request); err == nil {
			return func() { _, _ = conn.Write(key.SealReply(tag, s.handle(request))) }
		}
	}
	return nil
}

// A pacedReader renews a connection's deadline after each chunk, since a bulky
// request may come from a slow disc. No stranger is listened to for so long.
type pacedReader struct {
	conn *os.File
	read int
}

func (p *pacedReader) Read(b []byte) (int, error) {
	n, err := p.conn.Read(b)
	if p.read += n; p.read >= wire.MaxChunk {
		p.read = 0
		_ = p.conn.SetDeadline(time.Now().Add(strangerTime))
	}
	return n, err
}

// serveStream answers each request as soon as it can, in any order.
func (s *server) serveStream(in io.Reader, out io.Writer) {
	var mu sync.Mutex
	reader := bufio.NewReader(in)
	for {
		request := new(wire.Request)
		tag, err := wire.ReadFrame(reader, wire.MaxRequest, request)
		if err != nil {
			return
		}
		go func() {
			reply := s.handle(request)
			mu.Lock()
			defer mu.Unlock()
			var frame []byte
			if len(reply.Output[0]) > pumpSize {
				frame = takeBuffer()
			}
			frame = wire.Frame(frame, tag, reply)
			_, _ = out.Write(frame)
			returnBuffer(frame)
			returnBuffer(reply.Output[0])
		}()
	}
}

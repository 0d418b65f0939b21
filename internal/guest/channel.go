//go:build linux

package guest

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/wire"
)

// Anything in the box can connect to the guest's socket, so connections that
// have not yet proved themselves are few and short-lived.
const (
	maxStrangers = 32
	strangerTime = 10 * time.Second
)

// runServe reads a key from standard input and serves requests there. When
// that stream ends the guest carries on, for the host to attach again.
func runServe([]string) error {
	// Caught rather than ignored, since commands would inherit that.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGPIPE)
	in, out := pollable(0), pollable(1)
	for fd := range 2 {
		// Where they are pipes, a whole chunk then fits.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, wire.MaxChunk)
	}
	var key wire.Key
	if _, err := io.ReadFull(in, key[:]); err != nil {
		return err
	}
	listener, err := listen(key.Name())
	if err != nil {
		return err
	}
	s, err := newServer()
	if err != nil {
		return err
	}
	spareThreads()
	go func() {
		s.serveStream(in, out)
		in.Close()
		out.Close()
	}()
	return s.accept(listener, &key)
}

// runDaemon starts a guest in the background, for a transport that can only
// run a program to its end. It returns once the guest listens.
func runDaemon([]string) error {
	var key wire.Key
	if _, err := io.ReadFull(os.Stdin, key[:]); err != nil {
		return err
	}
	return startDaemon(&key, nil)
}

// startDaemon takes nil for the present user.
func startDaemon(key *wire.Key, as *syscall.Credential) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := uintptr(pair[1])
	if _, err := syscall.ForkExec(self(), []string{self(), "serve"}, &syscall.ProcAttr{
		Dir: "/", Files: []uintptr{theirs, theirs, theirs}, Sys: &syscall.SysProcAttr{Setsid: true, Credential: as},
	}); err != nil {
		return err
	}
	_ = unix.Close(pair[1])
	conn := pollable(pair[0])
	if _, err := conn.Write(append(key[:], wire.Frame(nil, 0, &wire.Request{Op: wire.OpHello})...)); err != nil {
		return err
	}
	// A failure here may be a repeat finding its name taken; the host's next request tells.
	_, _ = wire.ReadFrame(conn, wire.MaxReply, new(wire.Reply))
	return nil
}

// runRelay joins standard input and output to a guest's socket:
//
//	relay NAME PID
//
// It holds no secret. It first wakes PID, in case the agent stopped the guest.
func runRelay(args []string) error {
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
	return splice(conn)
}

// dialGuest takes the arguments of "relay". It returns wire.ErrGone if nothing listens.
func dialGuest(args []string) (*os.File, error) {
	if len(args) != 2 {
		return nil, errors.New("relay needs a name and a process id")
	}
	if pid, _ := strconv.Atoi(args[1]); pid > 0 {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if unix.Connect(fd, address(args[0])) != nil {
		return nil, wire.ErrGone
	}
	return pollable(fd), nil
}

func closeWrite(conn *os.File) { control(conn, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) }) }

// splice joins a socket to standard input and output, until the socket's peer is done.
func splice(conn *os.File) error {
	// Plain copies: the kernel's shortcuts between files do not suit every runtime.
	type reader struct{ io.Reader }
	type writer struct{ io.Writer }
	go func() {
		_, _ = io.Copy(writer{conn}, reader{pollable(0)})
		closeWrite(conn)
	}()
	_, err := io.Copy(writer{pollable(1)}, reader{conn})
	return err
}

// address is in the abstract namespace, which needs no writable folder and
// survives the loss of every file.
func address(name string) unix.Sockaddr { return &unix.SockaddrUnix{Name: "@paddock/" + name} }

// pollable wraps fd so that waiting for it takes no thread and obeys deadlines.
func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "")
}

func listen(name string) (syscall.RawConn, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Bind(fd, address(name)), unix.Listen(fd, 1024)); err != nil {
		return nil, err
	}
	return pollable(fd).SyscallConn()
}

func (s *server) accept(listener syscall.RawConn, key *wire.Key) error {
	strangers := make(chan struct{}, maxStrangers)
	for {
		strangers <- struct{}{}
		var fd int
		var err error
		if closed := listener.Read(func(l uintptr) bool {
			fd, _, err = unix.Accept4(int(l), unix.SOCK_CLOEXEC)
			return !errors.Is(err, unix.EAGAIN)
		}); closed != nil {
			return closed
		}
		if err != nil {
			<-strangers
			time.Sleep(50 * time.Millisecond)
			continue
		}
		go func() {
			conn := pollable(fd)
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

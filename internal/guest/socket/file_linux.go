package socket

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Pollable wraps fd so that waiting for it takes no thread and obeys deadlines.
func Pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "")
}

// Control calls do with f's descriptor, unless f is closed.
func Control(f *os.File, do func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

// CloseWrite tells conn's peer that nothing more will be sent.
func CloseWrite(conn *os.File) {
	Control(conn, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) })
}

// SpliceStdio joins conn to standard input and output, until its peer is done.
func SpliceStdio(conn *os.File) error {
	return Splice(conn, Pollable(0), Pollable(1), func() { CloseWrite(conn) })
}

// A Listener accepts connections on a stream socket.
type Listener struct{ socket syscall.RawConn }

// NewListener listens on a socket that is already bound.
func NewListener(fd, backlog int) (*Listener, error) {
	if err := unix.Listen(fd, backlog); err != nil {
		return nil, err
	}
	socket, err := Pollable(fd).SyscallConn()
	if err != nil {
		return nil, err
	}
	return &Listener{socket}, nil
}

// Accept waits for a connection. It fails only if the socket is closed.
func (l *Listener) Accept() (*os.File, error) {
	for {
		var fd int
		var acceptErr error
		err := l.socket.Read(func(socket uintptr) (done bool) {
			fd, _, acceptErr = unix.Accept4(int(socket), unix.SOCK_CLOEXEC)
			return !errors.Is(acceptErr, unix.EAGAIN)
		})
		if err != nil {
			return nil, err
		}
		if acceptErr == nil {
			return Pollable(fd), nil
		}
		time.Sleep(acceptPause)
	}
}

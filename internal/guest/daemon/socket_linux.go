package daemon

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

// hostStream returns the standard input and output of "serve", which outlives them.
func hostStream() (in, out *os.File) {
	in, out = pollable(0), pollable(1)
	for fd := range 2 {
		// Where they are pipes, a whole chunk then fits.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, wire.MaxChunk)
	}
	return in, out
}

func dialName(name string, pid int) (*os.File, error) {
	// A guest that runs gets no SIGCONT, or it would take a freeze of the box for the agent's doing.
	if p, visible := readProcess(pid); pid > 0 && (!visible || p.state == 'T') {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if unix.Connect(fd, address(name)) != nil {
		return nil, wire.ErrGone
	}
	return pollable(fd), nil
}

func closeWrite(conn *os.File) { control(conn, func(fd int) { _ = unix.Shutdown(fd, unix.SHUT_WR) }) }

func spliceStdio(conn *os.File) error {
	return splice(conn, pollable(0), pollable(1), func() { closeWrite(conn) })
}

// address is in the abstract namespace, which needs no writable folder and
// survives the loss of every file.
func address(name string) unix.Sockaddr { return &unix.SockaddrUnix{Name: "@paddock/" + name} }

// pollable wraps fd so that waiting for it takes no thread and obeys deadlines.
func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "")
}

type listener struct{ socket syscall.RawConn }

func listen(name string) (*listener, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Bind(fd, address(name)), unix.Listen(fd, 1024)); err != nil {
		return nil, err
	}
	socket, err := pollable(fd).SyscallConn()
	return &listener{socket}, err
}

func (l *listener) accept() (*os.File, error) {
	for ; ; time.Sleep(50 * time.Millisecond) {
		var fd int
		var err error
		if closed := l.socket.Read(func(socket uintptr) bool {
			fd, _, err = unix.Accept4(int(socket), unix.SOCK_CLOEXEC)
			return !errors.Is(err, unix.EAGAIN)
		}); closed != nil {
			return nil, closed
		} else if err == nil {
			return pollable(fd), nil
		}
	}
}

package socket

import (
	"os"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

// guestAddress is in the abstract namespace, which needs no writable directory and
// survives the loss of every file.
func guestAddress(name string) unix.Sockaddr { return &unix.SockaddrUnix{Name: "@paddock/" + name} }

// ListenGuest opens the socket of the guest with this name.
func ListenGuest(name string) (*Listener, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Bind(fd, guestAddress(name)); err != nil {
		return nil, err
	}
	return NewListener(fd, 1024)
}

// DialGuest connects to the guest with this name. It returns wire.ErrGone if nothing listens.
func DialGuest(name string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if unix.Connect(fd, guestAddress(name)) != nil {
		return nil, wire.ErrGone
	}
	return Pollable(fd), nil
}

// HostStream returns standard input and output as the guest's first stream to the host. The guest outlives them.
func HostStream() (in, out *os.File) {
	in, out = Pollable(0), Pollable(1)
	for fd := range 2 {
		// If these are pipes, a whole chunk then fits.
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, wire.MaxChunk)
	}
	return in, out
}

package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxSocketPath fits sockaddr_un.
const maxSocketPath = 100

// withShortPath calls use with a name for the socket at path that is not too long.
func withShortPath[T any](path string, use func(string) (T, error)) (none T, err error) {
	if len(path) <= maxSocketPath {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	return withShortPath(path, func(name string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", name) })
}

// Listen makes a socket at the absolute path that only this user can open. It
// replaces one that a dead server left.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == os.ModeSocket {
		if conn, err := dial(ctx, path); err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path)
		}
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		// The file takes its mode from the socket, so it is never open to others.
		return errors.Join(raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }), err)
	}}
	l, err := withShortPath(path, func(name string) (net.Listener, error) { return config.Listen(ctx, "unix", name) })
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s; choose a free name in a folder of yours: %w", path, err)
	}
	l.(*net.UnixListener).SetUnlinkOnClose(false)
	return listener{l, path}, nil
}

type listener struct {
	net.Listener
	path string
}

// Accept gives the connection room for a good part of a file at a time.
func (l listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		_ = conn.(*net.UnixConn).SetWriteBuffer(1 << 20)
	}
	return conn, err
}

func (l listener) Close() error {
	_ = os.Remove(l.path)
	return l.Listener.Close()
}

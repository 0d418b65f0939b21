package api

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

const (
	maxSocketPath = 100  // fits sockaddr_un
	backlog       = 4096 // the system may lower it
)

// withShortPath calls use with a name for the socket at path that is not too long.
func withShortPath[T any](path string, use func(string) (T, error)) (none T, err error) {
	if len(path) <= maxSocketPath {
		return use(path)
	}
	if runtime.GOOS != "linux" {
		return none, fmt.Errorf("its path has more than %d bytes; choose a shorter one, or a shorter PADDOCK_STATE_DIR", maxSocketPath)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	return withShortPath(path, func(name string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", name)
	})
}

// Listen makes a socket at the absolute path that only this user can open. It
// replaces one that a dead server left.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	removeStaleSocket(ctx, path)
	l, err := withShortPath(path, listenPrivately)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s; choose a free name in a folder of yours: %w", path, err)
	}
	return listener{l, path}, nil
}

// removeStaleSocket removes the file at path if it is a socket that nothing listens on.
func removeStaleSocket(ctx context.Context, path string) {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != os.ModeSocket {
		return
	}
	conn, err := dial(ctx, path)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

// listenPrivately sets the mode between bind and listen, when nobody can connect
// yet. Only Linux lets it be set any earlier.
func listenPrivately(name string) (net.Listener, error) {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), name)
	defer socket.Close()
	if err := syscall.Bind(fd, &syscall.SockaddrUnix{Name: name}); err != nil {
		return nil, err
	}
	if err = os.Chmod(name, 0o600); err == nil {
		err = syscall.Listen(fd, backlog)
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(name))
	}
	return net.FileListener(socket)
}

type listener struct {
	net.Listener
	path string
}

// Accept enlarges the connection's send buffer, which speeds up the transfer of files.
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

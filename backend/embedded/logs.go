//go:build linux

package embedded

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/backendkit/container"
	"paddock/internal/util/ringbuf"
)

// A logTail keeps the end of what a box's main command, and gVisor on its behalf, print to a pipe.
type logTail struct {
	pipe syscall.RawConn
	// closed is closed once every process that held the pipe has gone.
	closed chan struct{}

	mu   sync.Mutex
	tail *ringbuf.Buffer
}

// newLogTail also returns the pipe's other end, for the caller to pass on and close.
func newLogTail() (*logTail, *os.File, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	pipe, err := reader.SyscallConn()
	if err != nil {
		reader.Close()
		writer.Close()
		return nil, nil, err
	}
	l := &logTail{pipe: pipe, closed: make(chan struct{}), tail: ringbuf.New(container.LogSize)}
	go func() {
		defer close(l.closed)
		defer reader.Close()
		_ = pipe.Read(func(fd uintptr) (done bool) {
			for {
				if n, err := l.readSome(fd); n <= 0 {
					return !errors.Is(err, unix.EAGAIN)
				}
			}
		})
	}()
	return l, writer, nil
}

// readSome holds the lock during its read, which never blocks, so that two readers keep the output in order.
func (l *logTail) readSome(fd uintptr) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var buf [8 << 10]byte
	n, err := unix.Read(int(fd), buf[:])
	_, _ = l.tail.Write(buf[:max(n, 0)])
	return n, err
}

// bytes returns the tail. It first drains the pipe, which just after a box's exit still holds the last of its output.
func (l *logTail) bytes() []byte {
	_ = l.pipe.Control(func(fd uintptr) {
		for read := 0; read < container.LogSize; {
			n, _ := l.readSome(fd)
			if n <= 0 {
				return
			}
			read += n
		}
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tail.Bytes()
}

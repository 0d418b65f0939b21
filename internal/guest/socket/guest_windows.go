package socket

import (
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/wire"
)

// A Listener accepts connections on a named pipe. It always holds one free instance, or the pipe's name would lapse.
type Listener struct {
	name  string
	free  windows.Handle
	event windows.Overlapped
}

// ListenGuest opens the named pipe of the guest with this name.
func ListenGuest(name string) (*Listener, error) {
	event, err := windows.CreateEvent(nil, 1, 0, nil)
	if err != nil {
		return nil, err
	}
	free, err := createPipe(name, windows.FILE_FLAG_FIRST_PIPE_INSTANCE, windows.PIPE_UNLIMITED_INSTANCES)
	if err != nil {
		return nil, err
	}
	return &Listener{name: name, free: free, event: windows.Overlapped{HEvent: event}}, nil
}

// Accept waits for a connection. That may be broken already, in which case reading it fails.
func (l *Listener) Accept() (*os.File, error) {
	l.event = windows.Overlapped{HEvent: l.event.HEvent}
	if errors.Is(windows.ConnectNamedPipe(l.free, &l.event), windows.ERROR_IO_PENDING) {
		_ = windows.GetOverlappedResult(l.free, &l.event, new(uint32), true)
	}
	taken := l.free
	for {
		next, err := createPipe(l.name, 0, windows.PIPE_UNLIMITED_INSTANCES)
		if err == nil {
			l.free = next
			return os.NewFile(uintptr(taken), ""), nil
		}
		time.Sleep(acceptPause)
	}
}

// DialGuest connects to the guest with this name. It returns wire.ErrGone if nothing listens.
// A pipe has no backlog, so DialGuest keeps trying while the pipe is busy.
func DialGuest(name string) (*os.File, error) {
	deadline := time.Now().Add(2 * AuthTimeout)
	for time.Now().Before(deadline) {
		pipe, err := openPipe(name, windows.GENERIC_READ|windows.GENERIC_WRITE, windows.FILE_FLAG_OVERLAPPED)
		if err == nil {
			return os.NewFile(uintptr(pipe), ""), nil
		}
		if !errors.Is(err, windows.ERROR_PIPE_BUSY) {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil, wire.ErrGone
}

// CloseWrite does nothing, since a pipe cannot be half closed. An exchange states its own length.
func CloseWrite(*os.File) {}

// HostStream returns standard input and output as the guest's first stream to the host. The guest outlives them.
func HostStream() (in, out *os.File) {
	// os.NewFile treats any handle equal to syscall.Stdin as a blocking one, and Windows reuses
	// that value once the input is closed. A pipe that got it would ignore deadlines.
	syscall.Stdin = syscall.InvalidHandle
	return os.Stdin, os.Stdout
}

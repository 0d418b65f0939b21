package daemon

import (
	"bufio"
	"bytes"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/wire"
)

// A guest listens on a named pipe. Our end of any pipe is overlapped, so that
// waiting for it takes no thread and obeys deadlines.

func pipePath(name string) *uint16 {
	path, _ := windows.UTF16PtrFromString(`\\.\pipe\paddock-` + name)
	return path
}

// private admits only the guest's own user.
var private = sync.OnceValues(func() (*windows.SecurityAttributes, error) {
	sid, err := ownSID()
	if err != nil {
		return nil, err
	}
	descriptor, err := windows.SecurityDescriptorFromString("D:P(A;;GA;;;" + sid.String() + ")")
	return &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}, err
})

// createPipe makes the end that one client can open.
func createPipe(name string, flags, instances uint32) (windows.Handle, error) {
	security, err := private()
	if err != nil {
		return 0, err
	}
	return windows.CreateNamedPipe(pipePath(name), flags|windows.PIPE_ACCESS_DUPLEX|windows.FILE_FLAG_OVERLAPPED,
		windows.PIPE_TYPE_BYTE|windows.PIPE_REJECT_REMOTE_CLIENTS, instances, pumpSize, pumpSize, 0, security)
}

// openPipe does not let whoever made the pipe act as this user.
func openPipe(name string, access, flags uint32) (windows.Handle, error) {
	return windows.CreateFile(pipePath(name), access, 0, nil, windows.OPEN_EXISTING, flags|windows.SECURITY_SQOS_PRESENT|windows.SECURITY_ANONYMOUS, 0)
}

// A listener always holds one free end, or its name would lapse.
type listener struct {
	name  string
	free  windows.Handle
	event windows.Overlapped
}

func listen(name string) (l *listener, err error) {
	l = &listener{name: name}
	if l.event.HEvent, err = windows.CreateEvent(nil, 1, 0, nil); err == nil {
		l.free, err = createPipe(name, windows.FILE_FLAG_FIRST_PIPE_INSTANCE, windows.PIPE_UNLIMITED_INSTANCES)
	}
	return l, err
}

// accept may return a connection that is broken already, which reading it tells.
func (l *listener) accept() (*os.File, error) {
	l.event = windows.Overlapped{HEvent: l.event.HEvent}
	if errors.Is(windows.ConnectNamedPipe(l.free, &l.event), windows.ERROR_IO_PENDING) {
		_ = windows.GetOverlappedResult(l.free, &l.event, new(uint32), true)
	}
	for taken := l.free; ; time.Sleep(50 * time.Millisecond) {
		if next, err := createPipe(l.name, 0, windows.PIPE_UNLIMITED_INSTANCES); err == nil {
			l.free = next
			return os.NewFile(uintptr(taken), ""), nil
		}
	}
}

// dialName waits its turn, since a pipe has no backlog.
func dialName(name string, _ int) (*os.File, error) {
	for deadline := time.Now().Add(2 * strangerTime); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		pipe, err := openPipe(name, windows.GENERIC_READ|windows.GENERIC_WRITE, windows.FILE_FLAG_OVERLAPPED)
		if err == nil {
			return os.NewFile(uintptr(pipe), ""), nil
		} else if !errors.Is(err, windows.ERROR_PIPE_BUSY) {
			break
		}
	}
	return nil, wire.ErrGone
}

// closeWrite does nothing, since a pipe cannot be half closed. An exchange states its own length.
func closeWrite(*os.File) {}

// spliceStdio ends a stream together with its input, and lets an exchange run on to its reply.
func spliceStdio(conn *os.File) error {
	in := bufio.NewReader(os.Stdin)
	mode, _ := in.Peek(1)
	streams := !bytes.Equal(mode, []byte{wire.ModeExchange})
	err := splice(conn, in, os.Stdout, func() {
		if streams {
			conn.Close()
		}
	})
	if errors.Is(err, os.ErrClosed) {
		return nil
	}
	return err
}

// hostStream returns the standard input and output of "serve", which outlives them.
func hostStream() (in, out *os.File) {
	// os.NewFile takes any handle with this value for a blocking one, and the
	// value is used again once the input is closed. Such a pipe would ignore deadlines.
	syscall.Stdin = syscall.InvalidHandle
	return os.Stdin, os.Stdout
}

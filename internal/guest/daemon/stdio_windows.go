package daemon

import (
	"crypto/rand"
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/wire"
)

var peekNamedPipe = kernel32.NewProc("PeekNamedPipe")

// stdio is a command's three standard files: the child's ends and ours.
type stdio struct {
	child [3]uintptr
	ours  [3]*os.File
}

// open makes a pipe even for no input, since programs take NUL for a console.
func (s *stdio) open(r *wire.Request, _ *spawner) error {
	if r.Command.Rows > 0 {
		return errors.New("a Windows box cannot give a command a terminal")
	}
	return s.openPipes()
}

// openPipes leaves the child's ends blocking, as programs expect.
func (s *stdio) openPipes() error {
	for i := range 3 {
		name := rand.Text()
		ours, err := createPipe(name, windows.FILE_FLAG_FIRST_PIPE_INSTANCE, 1)
		if err != nil {
			return err
		}
		access := uint32(windows.GENERIC_WRITE | windows.FILE_READ_ATTRIBUTES)
		if i == 0 {
			access = windows.GENERIC_READ | windows.FILE_WRITE_ATTRIBUTES
		}
		theirs, err := openPipe(name, access, 0)
		if s.ours[i] = os.NewFile(uintptr(ours), ""); err != nil {
			return err
		}
		s.child[i] = uintptr(theirs)
	}
	return nil
}

func (s *stdio) closeChild() {
	for _, h := range s.child {
		if h != 0 {
			_ = windows.CloseHandle(windows.Handle(h))
		}
	}
}

func (s *stdio) closeOurs() {
	for _, f := range s.ours {
		if f != nil {
			f.Close()
		}
	}
}

func resize(*os.File, uint16, uint16) {}

// unread is the number of bytes waiting in a pipe.
func unread(pipe *os.File) int64 {
	var count uint32
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(h uintptr) { _, _, _ = peekNamedPipe.Call(h, 0, 0, 0, uintptr(unsafe.Pointer(&count)), 0) })
	}
	return int64(count)
}

package daemon

import (
	"errors"
	"os"
	"unsafe"

	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

var peekNamedPipe = kernel32.NewProc("PeekNamedPipe")

// stdio holds both ends of a command's three standard files.
type stdio struct {
	child  [3]uintptr
	parent [3]*os.File
}

// open makes a pipe even for a command without input, since programs mistake NUL for a console.
// After a failure, the ends that were made still have to be closed.
func (s *stdio) open(r *wire.Request, _ *spawner) error {
	if r.Command.Rows > 0 {
		return errors.New("a Windows box cannot give a command a terminal")
	}
	var pipes socket.StdioPipes
	err := pipes.Open()
	s.child, s.parent = pipes.Child, pipes.Parent
	return err
}

func (s *stdio) closeChild() {
	pipes := socket.StdioPipes{Child: s.child}
	pipes.CloseChild()
}

func (s *stdio) closeParent() {
	for _, f := range s.parent {
		if f != nil {
			f.Close()
		}
	}
}

// resizeTerminal does nothing, since no command on Windows has a terminal.
func resizeTerminal(*os.File, uint16, uint16) {}

// unreadBytes returns the number of bytes waiting in a pipe.
func unreadBytes(pipe *os.File) int64 {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return 0
	}
	var count uint32
	_ = raw.Control(func(handle uintptr) {
		_, _, _ = peekNamedPipe.Call(handle, 0, 0, 0, uintptr(unsafe.Pointer(&count)), 0)
	})
	return int64(count)
}

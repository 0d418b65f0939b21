package daemon

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

// stdio holds both ends of a command's three standard files.
type stdio struct {
	child [3]int
	// parent has the guest's ends. Each is nil if there is nothing to write or read.
	parent [3]*os.File
	// toClose lists those of the child's ends that the guest closes once the child has them.
	toClose []int
}

// open makes the pipes or the terminal that r asks for. After a failure, the ends that were made still have to be closed.
func (s *stdio) open(r *wire.Request, from *spawner) error {
	if r.Command.Rows > 0 {
		return s.openTerminal(&r.Command)
	}
	for i := range 3 {
		isInput := i == 0
		if isInput && r.EOF && len(r.Data) == 0 {
			s.child[0] = from.null
			continue
		}
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		parentEnd, childEnd := pipe[0], pipe[1]
		if isInput {
			parentEnd, childEnd = childEnd, parentEnd
		}
		s.child[i] = childEnd
		s.parent[i] = socket.Pollable(parentEnd)
		s.toClose = append(s.toClose, childEnd)
		if isReserved(max(parentEnd, childEnd)) {
			return unix.EMFILE
		}
	}
	return nil
}

// isReserved reports whether a descriptor is among the highest that the guest may have.
// Commands leave those free for file transfers and for starting a process.
func isReserved(fd int) bool {
	const reserve = 64
	var limit unix.Rlimit
	return fd > reserve && unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && uint64(fd)+reserve >= limit.Cur
}

func (s *stdio) openTerminal(c *wire.Command) error {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.parent[1] = socket.Pollable(master)
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return err
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return err
	}
	terminal, err := unix.Open("/dev/pts/"+strconv.Itoa(int(number)), flags, 0)
	if err != nil {
		return err
	}
	s.child = [3]int{terminal, terminal, terminal}
	s.toClose = []int{terminal}
	input, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	s.parent[0] = socket.Pollable(input)
	resizeTerminal(s.parent[1], c.Rows, c.Cols)
	return nil
}

func (s *stdio) closeChild() {
	for _, fd := range s.toClose {
		_ = unix.Close(fd)
	}
}

func (s *stdio) closeParent() {
	for _, f := range s.parent {
		if f != nil {
			f.Close()
		}
	}
}

func resizeTerminal(terminal *os.File, rows, cols uint16) {
	socket.Control(terminal, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols})
	})
}

// unreadBytes returns the number of bytes waiting in a pipe.
func unreadBytes(pipe *os.File) (n int64) {
	socket.Control(pipe, func(fd int) {
		count, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		n = int64(count)
	})
	return n
}

package daemon

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

// stdio is a command's three standard files: the child's ends and ours. Ours
// is nil where there is nothing to write or read.
type stdio struct {
	child [3]int
	ours  [3]*os.File
	owned []int // the child's ends, to close once it has them
}

func (s *stdio) open(r *wire.Request, from *spawner) error {
	if r.Command.Rows > 0 {
		return s.openTerminal(&r.Command)
	}
	for i := range 3 {
		if i == 0 && r.EOF && len(r.Data) == 0 {
			s.child[0] = from.null
			continue
		}
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			return err
		}
		ours, theirs := pipe[0], pipe[1]
		if i == 0 {
			ours, theirs = theirs, ours
		}
		s.child[i], s.ours[i], s.owned = theirs, pollable(ours), append(s.owned, theirs)
		if isReserved(max(ours, theirs)) {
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
	s.ours[1] = pollable(master)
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
	s.child, s.owned = [3]int{terminal, terminal, terminal}, []int{terminal}
	input, err := unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	s.ours[0] = pollable(input)
	resize(s.ours[1], c.Rows, c.Cols)
	return nil
}

func (s *stdio) closeChild() {
	for _, fd := range s.owned {
		_ = unix.Close(fd)
	}
}

func (s *stdio) closeOurs() {
	for _, f := range s.ours {
		if f != nil {
			f.Close()
		}
	}
}

// control runs do on f's descriptor, unless f is closed.
func control(f *os.File, do func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { do(int(fd)) })
	}
}

func resize(terminal *os.File, rows, cols uint16) {
	control(terminal, func(fd int) { _ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: cols}) })
}

// unread is the number of bytes waiting in a pipe.
func unread(pipe *os.File) (n int64) {
	control(pipe, func(fd int) {
		count, _ := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		n = int64(count)
	})
	return n
}

package relay

import (
	"os"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/process"
	"paddock/internal/guest/socket"
)

// wake resumes a guest that is stopped, or whose state cannot be seen.
// A running guest gets no SIGCONT, or it would take a freeze of the box for the agent's doing.
func wake(pid int) {
	if pid <= 0 {
		return
	}
	if guest, visible := process.Read(pid); !visible || guest.State == 'T' {
		_ = unix.Kill(pid, unix.SIGCONT)
	}
}

func spliceStdio(conn *os.File) error { return socket.SpliceStdio(conn) }

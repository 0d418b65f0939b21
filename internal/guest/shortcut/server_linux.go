package shortcut

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
)

// Inspect's launcher keeps the files of its server in the directory serverDirName, beside itself.
const (
	serverDirName = ".server"
	lockFile      = "server-start.lock"
	stdoutFile    = "server-stdout.log"
	stderrFile    = "server-stderr.log"
	pidFile       = "server.pid"
	socketFile    = "sandbox-tools.sock"
)

// maxSocketPath is the longest path at which Inspect's server listens in its own folder.
const maxSocketPath = 100

// isUnlocked reports whether Inspect's program could take its lock on this file at once.
func isUnlocked(name string) bool {
	fd, err := unix.Open(name, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return errors.Is(err, unix.ENOENT)
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || int(stat.Uid) != os.Geteuid() {
		return false
	}
	return unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) == nil
}

// dial connects to a socket in the file system, if that needs no wait.
func dial(name string) (conn *os.File, ok bool) {
	if len(name) > maxSocketPath {
		return nil, false
	}
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	if unix.Connect(fd, &unix.SockaddrUnix{Name: name}) != nil {
		_ = unix.Close(fd)
		return nil, false
	}
	return socket.Pollable(fd), true
}

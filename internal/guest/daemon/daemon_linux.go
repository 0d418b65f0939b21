package daemon

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

func startDaemon(key *wire.Key) error { return startDaemonAs(key, nil) }

// startDaemonAs takes nil for the present user.
func startDaemonAs(key *wire.Key, as *syscall.Credential) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := uintptr(pair[1])
	if _, err := startSelf([]uintptr{theirs, theirs, theirs}, as, "serve"); err != nil {
		return err
	}
	_ = unix.Close(pair[1])
	conn := pollable(pair[0])
	return awaitDaemon(key, conn, conn)
}

// detach starts a guest that takes nothing over from the agent that runs this program.
func detach(key *wire.Key, user string) error {
	as, err := parseUser(user)
	if err != nil {
		return err
	}
	held, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range held {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	unix.Umask(0o022)
	// Go leaves these ignored if it finds them so. Once caught, they revert to the default in a child.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	// A child has the mask of the thread that starts it.
	runtime.LockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil); err != nil {
		return err
	}
	return startDaemonAs(key, as)
}

// parseUser reads UID:GID:GROUPS. It returns nil for "-", the present user.
func parseUser(user string) (as *syscall.Credential, err error) {
	if user == "-" {
		return as, nil
	}
	malformed := fmt.Errorf("the user %q is not UID:GID:GROUPS", user)
	fields := strings.Split(user, ":")
	if len(fields) != 3 {
		return nil, malformed
	}
	var ids []uint32
	for _, text := range append(fields[:2:2], strings.FieldsFunc(fields[2], func(r rune) bool { return r == ',' })...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, malformed
		}
		ids = append(ids, uint32(id))
	}
	return &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}, nil
}

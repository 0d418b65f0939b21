package relay

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/self"
	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

func startDaemon(key *wire.Key) error { return startDaemonAs(key, nil) }

// startDaemonAs starts a guest and waits for it to answer. A nil user means the current one.
func startDaemonAs(key *wire.Key, user *syscall.Credential) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	childEnd := uintptr(pair[1])
	if _, err := self.Start([]uintptr{childEnd, childEnd, childEnd}, user, "serve"); err != nil {
		return err
	}
	_ = unix.Close(pair[1])
	conn := socket.Pollable(pair[0])
	return awaitDaemon(key, conn, conn)
}

// startDetached starts a guest that inherits no descriptor, umask or signal setting from the VM agent that runs this program.
func startDetached(key *wire.Key, user string) error {
	credential, err := parseUser(user)
	if err != nil {
		return err
	}
	descriptors, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range descriptors {
		if fd, _ := strconv.Atoi(entry.Name()); fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	unix.Umask(0o022)
	// Go leaves these signals ignored if it finds them so. Once they are caught, they revert to the default in a child.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGCONT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
	// A child has the signal mask of the thread that starts it.
	runtime.LockOSThread()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil); err != nil {
		return err
	}
	return startDaemonAs(key, credential)
}

// parseUser reads UID:GID:GROUPS, with commas between the groups. It returns nil for "-", which means the current user.
func parseUser(user string) (*syscall.Credential, error) {
	if user == "-" {
		return nil, nil
	}
	malformed := fmt.Errorf("the user %q is not UID:GID:GROUPS", user)
	fields := strings.Split(user, ":")
	if len(fields) != 3 {
		return nil, malformed
	}
	groups := strings.FieldsFunc(fields[2], func(r rune) bool { return r == ',' })
	var ids []uint32
	for _, text := range append([]string{fields[0], fields[1]}, groups...) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return nil, malformed
		}
		ids = append(ids, uint32(id))
	}
	return &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}, nil
}

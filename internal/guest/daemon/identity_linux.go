package daemon

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
)

// The subcommands here serve a runtime that can neither choose a process's user
// nor say what an image holds. USER is empty for the present one, and GROUPS
// has commas between.

// credential returns nil for the present user.
func credential(name, groups string) (*syscall.Credential, passwd.User, error) {
	if name == "" {
		return nil, hello().User, nil
	}
	found, err := lookup(&wire.Request{Path: name, Groups: strings.FieldsFunc(groups, func(r rune) bool { return r == ',' })})
	if err != nil {
		return nil, passwd.User{}, err
	}
	return &syscall.Credential{Uid: found.User.UID, Gid: found.User.GID, Groups: found.User.Groups}, found.User, nil
}

// runAs runs another subcommand in a session of its own, and waits for it:
//
//	as USER GROUPS SUBCOMMAND...
//
// A runtime that ends this process with its stream leaves the other alive.
func runAs(args []string) error {
	if len(args) < 3 {
		return errors.New("as needs a user, groups and a subcommand")
	}
	surviveSignals()
	as, _, err := credential(args[0], args[1])
	if err != nil {
		return err
	}
	child, err := startSelf([]uintptr{0, 1, 2}, as, args[2:]...)
	for err == nil {
		if _, err = unix.Wait4(child, nil, 0, nil); !errors.Is(err, unix.EINTR) {
			return err
		}
		err = nil
	}
	return err
}

// runLaunch is a box's first process, with the modes of "init":
//
//	launch exec|reap USER GROUPS [COMMAND...]
func runLaunch(args []string) error {
	if len(args) < 3 {
		return errors.New("launch needs a mode, a user and groups")
	}
	as, user, err := credential(args[1], args[2])
	if err != nil {
		return err
	} else if as != nil {
		if !statesHome() {
			os.Setenv("HOME", user.Home)
		}
		var groups []int
		for _, g := range as.Groups {
			groups = append(groups, int(g))
		}
		if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(as.Gid)), syscall.Setuid(int(as.Uid))); err != nil {
			return fmt.Errorf("becoming user %s: %w", args[1], err)
		}
	}
	return runMain(catchSignals(args[0]), args[3:])
}

// statesHome reports whether HOME is the box's own setting, and not what a runtime adds for the user.
func statesHome() bool { return os.Getenv("HOME") != hello().User.Home }

// runDescribe prints, each ending in a NUL: the working folder, whether this
// process could become another user, the ids of USER, and the environment.
//
//	describe USER GROUPS
func runDescribe(args []string) error {
	if len(args) != 2 {
		return errors.New("describe needs a user and groups")
	}
	_, user, err := credential(args[0], args[1])
	if err != nil {
		return err
	}
	folder, err := unix.Getwd()
	if err != nil {
		return err
	}
	var held [2]unix.CapUserData
	const needed = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])
	if !statesHome() {
		os.Unsetenv("HOME")
	}
	fields := append([]string{folder, fmt.Sprint(held[0].Effective&needed == needed), user.Key()}, os.Environ()...)
	_, err = os.Stdout.WriteString(strings.Join(fields, "\x00") + "\x00")
	return err
}

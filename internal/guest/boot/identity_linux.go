package boot

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/passwd"
	"paddock/internal/guest/self"
	"paddock/internal/guest/users"
)

// The subcommands in this file serve a runtime that can neither choose a process's user nor say what an image holds.
// In their arguments, an empty USER means the current one, and GROUPS is separated by commas.

// As runs another subcommand in a session of its own, and waits for it:
//
//	as USER GROUPS SUBCOMMAND...
//
// If a runtime ends this process together with its stream, the other process stays alive.
func As(args []string) error {
	if len(args) < 3 {
		return errors.New("as needs a user, groups and a subcommand")
	}
	self.SurviveSignals()
	name, groups := args[0], args[1]
	user, err := resolve(name, groups)
	if err != nil {
		return err
	}
	var credential *syscall.Credential
	if name != "" {
		credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	}
	child, err := self.Start([]uintptr{0, 1, 2}, credential, args[2:]...)
	if err != nil {
		return err
	}
	for {
		_, err := unix.Wait4(child, nil, 0, nil)
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// Launch is a box's first process, with the modes of Init:
//
//	launch exec|reap USER GROUPS [COMMAND...]
func Launch(args []string) error {
	if len(args) < 3 {
		return errors.New("launch needs a mode, a user and groups")
	}
	mode, name, groups := args[0], args[1], args[2]
	user, err := resolve(name, groups)
	if err != nil {
		return err
	}
	if name != "" {
		if !boxSetsHome() {
			os.Setenv("HOME", user.Home)
		}
		if err := switchUser(user); err != nil {
			return fmt.Errorf("becoming user %s: %w", name, err)
		}
	}
	runMain(catchSignals(mode), args[3:])
	return nil
}

// Describe prints the working directory, whether this process could become another user,
// the ids of USER, and the environment. Each item ends in a NUL.
//
//	describe USER GROUPS
func Describe(args []string) error {
	if len(args) != 2 {
		return errors.New("describe needs a user and groups")
	}
	user, err := resolve(args[0], args[1])
	if err != nil {
		return err
	}
	workDir, err := unix.Getwd()
	if err != nil {
		return err
	}
	if !boxSetsHome() {
		os.Unsetenv("HOME")
	}
	fields := append([]string{workDir, strconv.FormatBool(canSwitchUser()), user.Key()}, os.Environ()...)
	_, err = os.Stdout.WriteString(strings.Join(fields, "\x00") + "\x00")
	return err
}

// resolve returns the user that the arguments USER and GROUPS stand for.
func resolve(name, groups string) (passwd.User, error) {
	if name == "" {
		return users.Current(), nil
	}
	return users.Lookup(name, strings.FieldsFunc(groups, func(r rune) bool { return r == ',' }))
}

// switchUser sets the user id last, since that gives up the right to set the others.
func switchUser(user passwd.User) error {
	var groups []int
	for _, gid := range user.Groups {
		groups = append(groups, int(gid))
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(user.GID)); err != nil {
		return err
	}
	return syscall.Setuid(int(user.UID))
}

func canSwitchUser() bool {
	const needed = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	var capabilities [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return capabilities[0].Effective&needed == needed
}

// boxSetsHome reports whether HOME is the box's own setting, and not the default that a runtime adds for the user.
func boxSetsHome() bool { return os.Getenv("HOME") != users.Current().Home }

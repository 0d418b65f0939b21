//go:build linux || windows

// Package daemon is the helper program that runs in every box.
//
// A guest runs commands and opens files as the one user that it was started
// as, so the kernel decides what is allowed and the guest holds no right that
// its user lacks. It needs nothing from the image.
package daemon

import (
	"errors"
	"os"
)

// Main runs the subcommand that the process was started with, and returns its exit code.
func Main() int {
	commands := map[string]func([]string) error{
		"connect": runConnect,
		"knock":   runKnock,
		"serve":   runServe,
		"daemon":  runDaemon,
		"relay":   runRelay,
		"pack":    runPack,
		"unpack":  runUnpack,
		"armored": runArmored,
		"reach":   runReach,
	}
	args := prepare(commands)
	err := errors.New("this program is started by Paddock, not by hand")
	if len(args) > 0 && commands[args[0]] != nil {
		err = commands[args[0]](args[1:])
	}
	if err != nil {
		_, _ = os.Stderr.WriteString(err.Error() + "\n")
		if errors.Is(err, errNoInput) {
			return exitNoInput
		}
		return 1
	}
	return 0
}

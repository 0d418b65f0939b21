//go:build linux

// Package guest is the helper program that runs in every box.
//
// A guest runs commands and opens files as the one user that it was started
// as, so the kernel decides what is allowed and the guest holds no right that
// its user lacks. It needs nothing from the image.
package guest

import (
	"errors"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// Main runs the subcommand in args and returns its exit code.
func Main(args []string) int {
	// Keeps other processes of the same user out of our memory and descriptors.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	// Every thread counts against the box's process limit.
	runtime.GOMAXPROCS(1)

	commands := map[string]func([]string) error{
		"init":    runInit,
		"idle":    runIdle,
		"connect": runConnect,
		"knock":   runKnock,
		"seal":    runSeal,
		"serve":   runServe,
		"daemon":  runDaemon,
		"relay":   runRelay,
		"pack":    runPack,
		"unpack":  runUnpack,

		"as":       runAs,
		"launch":   runLaunch,
		"describe": runDescribe,
		"probe":    runProbe,
		"link":     runLink,
		"linked":   runLinked,
		"seed":     runSeed,

		"armored": runArmored,
		"protect": runProtect,
		"reach":   runReach,
	}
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

// spareThreads makes the runtime start some threads now, which it then keeps.
// In a box that has used up its processes, failing to start one would be fatal.
func spareThreads() {
	const spare = 3
	var locked sync.WaitGroup
	locked.Add(spare)
	for range spare {
		go func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		}()
	}
}

// self is the path that this program was started by. The host always uses an
// absolute one, in a place that the agent cannot write.
func self() string { return os.Args[0] }

package daemon

import (
	"maps"
	"os"
	"path"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

// prepare sets this process up, adds the subcommands that only Linux has, and returns the process's arguments.
func prepare(commands map[string]func([]string) error) []string {
	hideArguments()
	// Keeps other processes of the same user out of our memory and descriptors.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	// Every thread counts against the box's process limit.
	runtime.GOMAXPROCS(1)

	maps.Copy(commands, map[string]func([]string) error{
		"init":    runInit,
		"idle":    runIdle,
		"protect": runProtect,

		"entrypoint": runEntrypoint,

		"as":       runAs,
		"launch":   runLaunch,
		"describe": runDescribe,
		"probe":    runProbe,
		"link":     runLink,
		"linked":   runLinked,
		"seed":     runSeed,

		"canary": runCanary,
		"call":   runCall,
		"lookup": runLookup,
		"survey": runSurvey,
		"search": runSearch,
	})
	if path.Base(self()) == wire.EntrypointName {
		return append([]string{"entrypoint"}, os.Args[1:]...)
	}
	return os.Args[1:]
}

// spareThreads makes the runtime start some threads now, which it then keeps.
// In a box that has used up its processes, failing to start one would be fatal.
func spareThreads(count int) {
	var locked, unlocked sync.WaitGroup
	defer unlocked.Wait()
	locked.Add(count)
	for range count {
		unlocked.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
}

// self is the path that this program was started by. The host always uses an
// absolute one, in a place that the agent cannot write.
func self() string { return os.Args[0] }

// startSelf starts a subcommand in a session of its own. It takes nil for the present user.
func startSelf(stdio []uintptr, as *syscall.Credential, args ...string) (pid int, err error) {
	return syscall.ForkExec(self(), append([]string{self()}, args...), &syscall.ProcAttr{
		Dir: "/", Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true, Credential: as},
	})
}

package guest

import (
	"maps"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// prepare sets this process up, and adds the subcommands that only Linux has.
func prepare(commands map[string]func([]string) error) {
	// Keeps other processes of the same user out of our memory and descriptors.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	// Every thread counts against the box's process limit.
	runtime.GOMAXPROCS(1)

	maps.Copy(commands, map[string]func([]string) error{
		"init":    runInit,
		"idle":    runIdle,
		"orphan":  runOrphan,
		"seal":    runSeal,
		"protect": runProtect,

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

// startSelf starts a subcommand in a session of its own. It takes nil for the present user.
func startSelf(stdio []uintptr, as *syscall.Credential, args ...string) (pid int, err error) {
	return syscall.ForkExec(self(), append([]string{self()}, args...), &syscall.ProcAttr{
		Dir: "/", Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true, Credential: as},
	})
}

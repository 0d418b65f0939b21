package guest

import (
	"maps"
	"os"
	"runtime"
	"sync"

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

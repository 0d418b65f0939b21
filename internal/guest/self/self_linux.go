package self

import (
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Prepare sets this process up for life in a box. It must be called before os.Args is read.
func Prepare() {
	hideArguments()
	// This keeps other processes of the same user out of the guest's memory and descriptors.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	// Every thread counts against the box's process limit.
	runtime.GOMAXPROCS(1)
}

// ReserveThreads makes the Go runtime start some threads now, which it then keeps.
// In a box that has used up its processes, a failure to start one later would be fatal.
func ReserveThreads(count int) {
	var locked, unlocked sync.WaitGroup
	locked.Add(count)
	for range count {
		unlocked.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	unlocked.Wait()
}

// Path returns the path that this program was started by. The host always uses an
// absolute one, in a place that the agent cannot write.
func Path() string { return os.Args[0] }

// Start starts a subcommand of this program in a session of its own. A nil user means the current one.
func Start(stdio []uintptr, user *syscall.Credential, args ...string) (pid int, err error) {
	return syscall.ForkExec(Path(), append([]string{Path()}, args...), &syscall.ProcAttr{
		Dir:   "/",
		Files: stdio,
		Sys:   &syscall.SysProcAttr{Setsid: true, Credential: user},
	})
}

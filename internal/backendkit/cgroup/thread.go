//go:build linux

package cgroup

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// GoOnThread calls work in a new goroutine, on a locked thread from which it may call [Group.Start].
// If work returns false, the thread ends with it.
//
// That thread is never the main thread. /proc/self/cgroup shows the main thread's groups, so while that
// thread visited a box's group, the rest of the process would take the box's limits for the machine's.
func GoOnThread(work func() (threadIsReusable bool)) {
	go onThread(work)
}

func onThread(work func() bool) {
	runtime.LockOSThread()
	if unix.Gettid() != unix.Getpid() {
		if work() {
			runtime.UnlockOSThread()
		}
		return
	}

	// This goroutine holds the main thread until the work has another.
	moved := make(chan struct{})
	GoOnThread(func() bool {
		close(moved)
		return work()
	})
	<-moved
	runtime.UnlockOSThread()
}

package daemon

import (
	"os"
	"os/signal"
	"unsafe"

	"golang.org/x/sys/unix"
)

// surviveSignals keeps this process running through every signal that can be caught.
// The signals are caught and not ignored, since commands would inherit an ignored one.
func surviveSignals() {
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		// At a shutdown, systemd would wait 90 seconds for a process that outlasts TERM.
		defer signal.Reset(unix.SIGTERM)
	}
	// The Go runtime already catches and drops most of the others.
	signal.Notify(make(chan os.Signal, 1),
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGILL, unix.SIGTRAP, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE,
		unix.SIGSEGV, unix.SIGPIPE, unix.SIGTERM, unix.SIGSTKFLT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGSYS)

	// The runtime leaves signals 32 and 34 to C libraries, and they are fatal by default.
	// They get the settings of another signal, with a handler that only returns.
	var action [4]uintptr // the kernel's struct sigaction, which starts with the handler
	const maskSize = 8
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTERM), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
	if errno != 0 {
		return
	}
	handler := dropSignal
	action[0] = **(**uintptr)(unsafe.Pointer(&handler))
	for _, number := range []uintptr{32, 34} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
	}
}

// dropSignal is called by the kernel, outside the Go runtime, so it must stay empty.
//
//go:nosplit
func dropSignal() {}

// countResumes counts each SIGCONT in resumes.
func countResumes() {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, unix.SIGCONT)
	go func() {
		for range resumed {
			resumes.Add(1)
		}
	}()
}

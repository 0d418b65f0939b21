package self

import (
	"os"
	"os/signal"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SurviveSignals keeps this process running through every signal that can be caught.
// The signals are caught and not ignored, since commands would inherit an ignored one.
func SurviveSignals() {
	if _, err := os.Stat("/run/systemd/system"); err == nil {
		// At a shutdown, systemd would wait 90 seconds for a process that outlasts TERM.
		defer signal.Reset(unix.SIGTERM)
	}
	// The Go runtime already catches and drops most of the others.
	signal.Notify(make(chan os.Signal, 1),
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGILL, unix.SIGTRAP, unix.SIGABRT, unix.SIGBUS, unix.SIGFPE,
		unix.SIGSEGV, unix.SIGPIPE, unix.SIGTERM, unix.SIGSTKFLT, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGSYS)
	catchLibcSignals()
}

// catchLibcSignals catches signals 32 and 34, which the Go runtime leaves to C libraries and which are fatal by default.
// They get the settings of SIGTERM, with a handler that only returns.
func catchLibcSignals() {
	var action [4]uintptr // the kernel's struct sigaction, which starts with the handler
	const maskSize = 8
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTERM), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
	if errno != 0 {
		return
	}
	handler := dropSignal
	action[0] = **(**uintptr)(unsafe.Pointer(&handler)) // a func value points to the address of its code
	for _, number := range []uintptr{32, 34} {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, number, uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
	}
}

// dropSignal is called by the kernel, outside the Go runtime, so it must stay empty.
//
//go:nosplit
func dropSignal() {}

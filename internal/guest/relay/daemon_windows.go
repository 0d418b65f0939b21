package relay

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/self"
	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

// startDaemon starts a guest that has no console, and no handles but its own three pipes.
func startDaemon(key *wire.Key) error {
	var pipes socket.StdioPipes
	if err := pipes.Open(); err != nil {
		return err
	}
	systemDir, err := windows.GetSystemDirectory()
	if err != nil {
		return err
	}
	start := func(flags uint32) error {
		_, _, err := syscall.StartProcess(self.Path(), []string{self.Path(), "serve"}, &syscall.ProcAttr{
			Dir:   systemDir,
			Env:   os.Environ(),
			Files: pipes.Child[:],
			Sys:   &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | flags},
		})
		return err
	}
	// If the VM agent keeps its programs in a job, the guest leaves that job where it is allowed to.
	err = start(windows.CREATE_BREAKAWAY_FROM_JOB)
	if err != nil {
		err = start(0)
	}
	if err != nil {
		return err
	}
	pipes.CloseChild()
	return awaitDaemon(key, pipes.Parent[0], pipes.Parent[1])
}

// startDetached accepts only the current user, which the host knows as root.
func startDetached(key *wire.Key, user string) error {
	if user != "-" && user != "0:0:" && user != "0:0:0" {
		return fmt.Errorf("a guest on Windows cannot run as the user %s", user)
	}
	return startDaemon(key)
}

package daemon

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/wire"
)

// startDaemon gives the guest no console, and no handle but its own three pipes.
func startDaemon(key *wire.Key) error {
	var files stdio
	if err := files.openPipes(); err != nil {
		return err
	}
	system, err := windows.GetSystemDirectory()
	if err != nil {
		return err
	}
	// If the agent keeps its programs in a job, the guest leaves that where it may.
	for _, leave := range []uint32{windows.CREATE_BREAKAWAY_FROM_JOB, 0} {
		if _, _, err = syscall.StartProcess(self(), []string{self(), "serve"}, &syscall.ProcAttr{
			Dir: system, Env: os.Environ(), Files: files.child[:],
			Sys: &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | leave},
		}); err == nil {
			files.closeChild()
			return awaitDaemon(key, files.ours[0], files.ours[1])
		}
	}
	return err
}

// detach takes root for the guest's own user, as hello reports it.
func detach(key *wire.Key, user string) error {
	if user != "-" && user != "0:0:" && user != "0:0:0" {
		return fmt.Errorf("a guest on Windows cannot run as the user %s", user)
	}
	return startDaemon(key)
}

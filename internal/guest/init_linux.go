package guest

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// hostFD is the stream to the host that a runtime hands to "init".
const hostFD = 3

// runInit is a box's first process on a runtime that can pass it a stream:
//
//	init exec|reap [COMMAND...]
//
// It says that the box has booted, waits for the host to finish setting it up,
// and starts a guest on the stream. With "exec" it then becomes COMMAND. With
// "reap" it stays, as Docker's init does, until COMMAND (if any) exits.
func runInit(args []string) error {
	if len(args) == 0 {
		return errors.New("init needs a mode")
	}
	mode, command := args[0], args[1:]
	syscall.CloseOnExec(hostFD)
	gate := []byte{0}
	if _, err := syscall.Write(hostFD, gate); err != nil {
		return err
	}
	if n, err := syscall.Read(hostFD, gate); n != 1 {
		return errors.Join(errors.New("the host did not release the box"), err)
	}
	if _, err := startSelf([]uintptr{hostFD, hostFD, 2}, nil, "serve"); err != nil {
		return err
	}
	_ = syscall.Close(hostFD)
	return runMain(mode, command)
}

// runIdle is the first process of a box without a main command, on a runtime
// that starts the guest by other means.
func runIdle([]string) error { return runMain("reap", nil) }

func runMain(mode string, command []string) error {
	signals := make(chan os.Signal, 16)
	if mode == "reap" {
		signal.Notify(signals)
	}
	child := 0
	if len(command) > 0 {
		path, err := lookPath(command[0], os.Environ(), ".")
		if err == nil && mode == "exec" {
			err = syscall.Exec(path, command, os.Environ())
		} else if err == nil {
			child, err = syscall.ForkExec(path, command, &syscall.ProcAttr{
				Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setpgid: true},
			})
		}
		if err != nil {
			_, _ = os.Stderr.WriteString(command[0] + ": " + err.Error() + "\n")
			os.Exit(startFailureCode(err))
		}
	}
	for s := range signals {
		if s != unix.SIGCHLD && s != unix.SIGURG && child != 0 {
			_ = unix.Kill(child, s.(syscall.Signal))
		}
		for {
			var status unix.WaitStatus
			pid, _ := unix.Wait4(-1, &status, unix.WNOHANG, nil)
			if pid <= 0 {
				break
			}
			if pid == child {
				os.Exit(exitCode(status))
			}
		}
	}
	return nil
}

// runSeal makes the given mounts read-only. The host runs it, with a
// capability that the box itself lacks, before it releases "init".
func runSeal(mounts []string) error {
	for _, m := range mounts {
		if err := unix.Mount("", m, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""); err != nil {
			return &os.PathError{Op: "remount", Path: m, Err: err}
		}
	}
	return nil
}

// runOrphan is "serve" as a child of the box's first process, for a runtime that
// starts it with no parent. It returns at once, and leaves the guest its stream.
//
// gVisor takes a process that exits and finds neither a living reaper nor process 1
// among its ancestors for process 1 itself, and kills the whole box.
func runOrphan(args []string) error {
	if len(args) == 0 {
		_, err := startSelf([]uintptr{0, 1, 2}, nil, "orphan", "left")
		return err
	}
	for os.Getppid() != 1 {
		time.Sleep(time.Millisecond)
	}
	return runServe(nil)
}

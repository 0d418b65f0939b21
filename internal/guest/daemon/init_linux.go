package daemon

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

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
	signals, command := catchSignals(args[0]), args[1:]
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
	return runMain(signals, command)
}

// runIdle is the first process of a box without a main command, on a runtime
// that starts the guest by other means.
func runIdle([]string) error { return runMain(catchSignals("reap"), nil) }

// runEntrypoint stands before the main command on a runtime that can start a stopped
// box again, but only with the same command:
//
//	entrypoint MARKER COMMAND...
//
// It becomes COMMAND, or idles if there is a file called MARKER beside this program.
func runEntrypoint(args []string) error {
	if len(args) < 2 {
		return errors.New("entrypoint needs a marker and a command")
	}
	if _, err := os.Stat(filepath.Join(filepath.Dir(self()), args[0])); err == nil {
		return runIdle(nil)
	}
	return runMain(nil, args[1:])
}

// catchSignals prepares a first process for the mode "reap", and returns nil for "exec".
func catchSignals(mode string) <-chan os.Signal {
	if mode != "reap" {
		return nil
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals)
	spareThreads(1)
	return signals
}

// runMain becomes the command if signals is nil. Otherwise it starts the command,
// passes the signals on to it, and reaps orphans until the command exits.
func runMain(signals <-chan os.Signal, command []string) error {
	child := 0
	if len(command) > 0 {
		path, err := lookPath(command[0], os.Environ(), ".")
		if err == nil && signals == nil {
			err = syscall.Exec(path, command, os.Environ())
			if errors.Is(err, unix.ENOEXEC) && os.Getpid() != 1 {
				// Docker's init gives a script with no "#!" line to the shell.
				_ = syscall.Exec("/bin/sh", append([]string{"/bin/sh", path}, command[1:]...), os.Environ())
			}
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

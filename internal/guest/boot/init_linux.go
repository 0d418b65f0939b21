package boot

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/process"
	"paddock/internal/guest/self"
)

// hostFD is the stream to the host that a runtime hands to "init".
const hostFD = 3

// modeReap makes a first process stay as the main command's parent. In the other mode, "exec", it becomes that command.
const modeReap = "reap"

// Init is a box's first process on a runtime that can pass it a stream:
//
//	init exec|reap [COMMAND...]
//
// It tells the host that the box has booted, waits for the host to finish setting the box up,
// and starts a guest on the stream. With "exec" it then becomes COMMAND. With
// "reap" it stays, as Docker's init does, until COMMAND (if any) exits.
func Init(args []string) error {
	if len(args) == 0 {
		return errors.New("init needs a mode")
	}
	signals := catchSignals(args[0])
	syscall.CloseOnExec(hostFD)
	if err := awaitRelease(); err != nil {
		return err
	}
	if _, err := self.Start([]uintptr{hostFD, hostFD, 2}, nil, "serve"); err != nil {
		return err
	}
	_ = syscall.Close(hostFD)
	runMain(signals, args[1:])
	return nil
}

// awaitRelease sends the host one byte, and waits for one in return.
func awaitRelease() error {
	buf := []byte{0}
	if _, err := syscall.Write(hostFD, buf); err != nil {
		return err
	}
	if n, err := syscall.Read(hostFD, buf); n != 1 {
		return errors.Join(errors.New("the host did not release the box"), err)
	}
	return nil
}

// Idle is the first process of a box without a main command, on a runtime
// that starts the guest by other means.
func Idle([]string) error {
	runMain(catchSignals(modeReap), nil)
	return nil
}

// Entrypoint runs before the main command on a runtime that can start a stopped
// box again, but only with the same command:
//
//	entrypoint MARKER COMMAND...
//
// It becomes COMMAND, or idles if there is a file called MARKER beside this program.
func Entrypoint(args []string) error {
	if len(args) < 2 {
		return errors.New("entrypoint needs a marker and a command")
	}
	marker := filepath.Join(filepath.Dir(self.Path()), args[0])
	if _, err := os.Stat(marker); err == nil {
		return Idle(nil)
	}
	runMain(nil, args[1:])
	return nil
}

// catchSignals prepares a first process for the mode "reap", and returns nil for "exec".
func catchSignals(mode string) <-chan os.Signal {
	if mode != modeReap {
		return nil
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals)
	self.ReserveThreads(1)
	return signals
}

// runMain runs the box's main command, and never returns. If signals is nil, this process becomes the command.
// Otherwise it starts the command and supervises it. Without a command, it waits for ever.
func runMain(signals <-chan os.Signal, command []string) {
	if len(command) == 0 {
		supervise(signals, 0)
		return
	}
	path, err := process.LookPath(command[0], os.Environ(), ".")
	if err != nil {
		exitUnstarted(command[0], err)
	}
	if signals == nil {
		err := become(path, command)
		exitUnstarted(command[0], err)
	}
	child, err := syscall.ForkExec(path, command, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setpgid: true},
	})
	if err != nil {
		exitUnstarted(command[0], err)
	}
	supervise(signals, child)
}

// become replaces this process with the program at path. It returns only if that fails.
func become(path string, command []string) error {
	err := syscall.Exec(path, command, os.Environ())
	if errors.Is(err, unix.ENOEXEC) && os.Getpid() != 1 {
		// This process is a child of Docker's init, which gives a script with no "#!" line to the shell.
		_ = syscall.Exec("/bin/sh", append([]string{"/bin/sh", path}, command[1:]...), os.Environ())
	}
	return err
}

// exitUnstarted ends this process as a shell does when it cannot start a program.
func exitUnstarted(program string, err error) {
	_, _ = os.Stderr.WriteString(program + ": " + err.Error() + "\n")
	if errors.Is(err, unix.ENOENT) {
		os.Exit(process.ExitNotFound)
	}
	os.Exit(process.ExitCannotRun)
}

// supervise passes signals on to the child and reaps orphans, and exits with the child's code. Zero means no child.
func supervise(signals <-chan os.Signal, child int) {
	for s := range signals {
		// The Go runtime sends itself SIGURG to preempt goroutines.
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
				os.Exit(process.ExitCode(status))
			}
		}
	}
}

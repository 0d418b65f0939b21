package shortcut

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/process"
	"paddock/internal/guest/wire"
)

const (
	pollInterval = 10 * time.Millisecond
	// startTimeout is as long as the launcher waits.
	startTimeout = 10 * time.Minute
	// ticksPerSecond is the unit of the times in /proc.
	ticksPerSecond = 100
)

// StartServer is the subcommand that starts the server of a new install, and returns once it listens:
//
//	shortcut-start-server STAMP LAUNCHER start-server
//
// It leaves what Inspect's launcher would leave. The launcher is the same Python program as the server, and takes as long to load.
// After a failure it leaves no file and no server, and the host runs the launcher.
// It ignores the stamp, since it runs the install's own files.
func StartServer(args []string) error {
	if len(args) != 3 || args[2] != "start-server" {
		return errors.New("the command does not start a server")
	}
	if _, set := os.LookupEnv(serverDirVariable); set {
		return errors.New(serverDirVariable + " is set")
	}
	launcher, err := filepath.EvalSymlinks(args[1])
	if err != nil {
		return err
	}
	dir := filepath.Join(filepath.Dir(launcher), serverDirName)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := startIn(dir, launcher); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	_, err = os.Stderr.Write(wire.Acceptance(strings.Repeat("0", wire.StampSize)))
	return err
}

// startIn holds the launcher's lock while the server starts, so that no launcher starts a second one.
func startIn(dir, launcher string) error {
	lock, err := openLog(dir, lockFile)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	pid, err := spawn(dir, launcher)
	if err != nil {
		return err
	}
	err = recordProcess(dir, pid)
	if err == nil {
		err = awaitListener(filepath.Join(dir, socketFile), pid)
	}
	if err != nil {
		_ = unix.Kill(pid, unix.SIGKILL)
		_, _ = unix.Wait4(pid, nil, 0, nil)
	}
	return err
}

func openLog(dir, name string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW, 0o600)
}

// spawn starts the server with this process's input, directory, session and variables.
func spawn(dir, launcher string) (pid int, err error) {
	stdout, err := openLog(dir, stdoutFile)
	if err != nil {
		return 0, err
	}
	defer stdout.Close()
	stderr, err := openLog(dir, stderrFile)
	if err != nil {
		return 0, err
	}
	defer stderr.Close()
	return syscall.ForkExec(launcher, []string{launcher, "server"}, &syscall.ProcAttr{
		Env:   append(os.Environ(), serverDirVariable+"="+dir),
		Files: []uintptr{0, stdout.Fd(), stderr.Fd()},
	})
}

// recordProcess writes the file by which a launcher later tells whether the server still runs.
func recordProcess(dir string, pid int) error {
	server, ok := process.Read(pid)
	if !ok {
		return errors.New("/proc does not say when the server started")
	}
	system, err := os.ReadFile("/proc/stat")
	if err != nil {
		return err
	}
	created, err := creationTime(server.StartTicks, string(system))
	if err != nil {
		return err
	}
	record := fmt.Sprintf(`{"pid": %d, "created_at": %s}`+"\n", pid, strconv.FormatFloat(created, 'f', -1, 64))
	return os.WriteFile(filepath.Join(dir, pidFile), []byte(record), 0o600)
}

// creationTime computes psutil's Process.create_time from a process's start and the text of /proc/stat.
// The launcher compares the two for equality, so the arithmetic must be the same.
func creationTime(startTicks int, system string) (float64, error) {
	_, rest, _ := strings.Cut(system, "\nbtime ")
	bootText, _, _ := strings.Cut(rest, "\n")
	boot, err := strconv.ParseFloat(bootText, 64)
	return float64(startTicks)/ticksPerSecond + boot, err
}

// awaitListener waits until a socket accepts connections. It does not reap the server, so its id is safe to kill.
func awaitListener(socket string, pid int) error {
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); time.Sleep(pollInterval) {
		if conn, ok := dial(socket); ok {
			return conn.Close()
		}
		var exit unix.Siginfo
		err := unix.Waitid(unix.P_PID, pid, &exit, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
		if err == nil && exit.Signo != 0 {
			return errors.New("the server exited")
		}
	}
	return errors.New("the server did not start in time")
}

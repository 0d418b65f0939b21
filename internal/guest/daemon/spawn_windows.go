package daemon

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/self"
	"paddock/internal/guest/wire"
)

var resumeProcess = windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess")

// A spawner starts processes. Windows leaves it nothing to reap.
type spawner struct{}

func newSpawner() (*spawner, error) { return new(spawner), nil }

// spawn starts c in a job of its own, and calls exited when it ends.
func (*spawner) spawn(c *wire.Command, stdio [3]uintptr, exited func(code int)) (child, error) {
	dir, err := filepath.Abs(c.Dir)
	if err != nil {
		return child{}, err
	}
	env := mergeEnv(os.Environ(), c.Env)
	path, args, err := resolveProgram(c, env, dir)
	if err != nil {
		return child{}, err
	}
	path, line, err := commandLine(path, args)
	if err != nil {
		return child{}, err
	}
	started, err := newChild(c.Mark)
	if err != nil {
		return child{}, err
	}
	_, handle, err := syscall.StartProcess(path, nil, &syscall.ProcAttr{
		Dir:   dir,
		Env:   env,
		Files: stdio[:],
		// The process starts suspended, so that it is in the job before it can start another.
		Sys: &syscall.SysProcAttr{CmdLine: line, CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NO_WINDOW},
	})
	if err == nil {
		err = resumeIn(started.job, windows.Handle(handle))
	}
	if err != nil {
		started.release()
		return child{}, err
	}
	go func() {
		code := awaitExit(windows.Handle(handle))
		exited(code)
	}()
	return started, nil
}

// resolveProgram returns the file to run for c, and all its arguments.
func resolveProgram(c *wire.Command, env []string, workDir string) (path string, args []string, err error) {
	if c.Self {
		return self.Path(), append([]string{self.Path()}, c.Args...), nil
	}
	path, err = lookPath(c.Args[0], env, workDir)
	return path, c.Args, err
}

// resumeIn puts a suspended process in a job, and lets it run. If that fails, it ends the process and closes its handle.
func resumeIn(job, process windows.Handle) error {
	err := windows.AssignProcessToJobObject(job, process)
	if err == nil {
		status, _, _ := resumeProcess.Call(uintptr(process))
		if windows.NTStatus(status) != windows.STATUS_SUCCESS {
			err = windows.NTStatus(status)
		}
	}
	if err != nil {
		_ = windows.TerminateProcess(process, 1)
		_ = windows.CloseHandle(process)
	}
	return err
}

// awaitExit returns a process's exit code, and closes its handle.
func awaitExit(process windows.Handle) int {
	code := ^uint32(0)
	_, _ = windows.WaitForSingleObject(process, windows.INFINITE)
	_ = windows.GetExitCodeProcess(process, &code)
	_ = windows.CloseHandle(process)
	return int(code)
}

// checkWorkDir returns the reason why a process cannot start in dir, if there is one.
func checkWorkDir(dir string) error {
	info, err := os.Stat(cmp.Or(dir, "."))
	if err != nil {
		return errors.Unwrap(err)
	}
	if !info.IsDir() {
		return windows.ERROR_DIRECTORY
	}
	return nil
}

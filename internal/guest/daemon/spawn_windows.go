package daemon

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/windows"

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
	env := overlay(os.Environ(), c.Env)
	path, args := self(), append([]string{self()}, c.Args...)
	if !c.Self {
		if path, err = lookPath(c.Args[0], env, dir); err != nil {
			return child{}, err
		}
		args = c.Args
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
		Dir: dir, Env: env, Files: stdio[:],
		// Suspended, so that it is in the job before it can start another.
		Sys: &syscall.SysProcAttr{CmdLine: line, CreationFlags: windows.CREATE_SUSPENDED | windows.CREATE_NO_WINDOW},
	})
	if err == nil {
		err = resumeIn(started.job, windows.Handle(handle))
	}
	if err != nil {
		started.release()
		return child{}, err
	}
	go func() { exited(awaitExit(windows.Handle(handle))) }()
	return started, nil
}

// resumeIn disposes of the process if it fails.
func resumeIn(job, process windows.Handle) error {
	err := windows.AssignProcessToJobObject(job, process)
	if err == nil {
		if status, _, _ := resumeProcess.Call(uintptr(process)); windows.NTStatus(status) != windows.STATUS_SUCCESS {
			err = windows.NTStatus(status)
		}
	}
	if err != nil {
		_, _ = windows.TerminateProcess(process, 1), windows.CloseHandle(process)
	}
	return err
}

func awaitExit(process windows.Handle) int {
	code := ^uint32(0)
	_, _ = windows.WaitForSingleObject(process, windows.INFINITE)
	_ = windows.GetExitCodeProcess(process, &code)
	_ = windows.CloseHandle(process)
	return int(code)
}

func checkFolder(dir string) error {
	info, err := os.Stat(cmp.Or(dir, "."))
	if err != nil {
		return errors.Unwrap(err)
	} else if !info.IsDir() {
		return windows.ERROR_DIRECTORY
	}
	return nil
}

// overlay merges lists of NAME=value, in which the case of a name means nothing.
// Windows wants them sorted.
func overlay(under, over []string) (env []string) {
	byName := map[string]string{}
	for _, v := range slices.Concat(under, over) {
		// The name of a drive's current folder starts with "=".
		if end := strings.IndexByte(v[min(1, len(v)):], '=') + 1; end > 0 {
			byName[strings.ToUpper(v[:end])] = v
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		env = append(env, byName[name])
	}
	return env
}

func variable(env []string, name string) string {
	for _, v := range env {
		if key, value, _ := strings.Cut(v, "="); strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

// lookPath finds a program by the PATH and PATHEXT in env. Unlike cmd.exe it
// tries dir last, so that a file there cannot stand in for a system program.
func lookPath(name string, env []string, dir string) (string, error) {
	endings := filepath.SplitList(cmp.Or(variable(env, "PATHEXT"), ".COM;.EXE;.BAT;.CMD"))
	if filepath.Ext(name) != "" {
		endings = append([]string{""}, endings...)
	}
	paths := []string{name}
	if !strings.ContainsAny(name, `\/:`) {
		paths = nil
		for _, folder := range append(filepath.SplitList(variable(env, "PATH")), dir) {
			if folder != "" {
				paths = append(paths, folder+`\`+name)
			}
		}
	}
	for _, path := range paths {
		if filepath.VolumeName(path) == "" && path != "" && os.IsPathSeparator(path[0]) {
			path = filepath.VolumeName(dir) + path
		} else if filepath.VolumeName(path) == "" {
			path = dir + `\` + path
		}
		for _, ending := range endings {
			if info, err := os.Stat(path + ending); err == nil && !info.IsDir() {
				// This also drops final dots and spaces, which would hide that it is a batch file.
				return filepath.Abs(path + strings.ToLower(ending))
			}
		}
	}
	return "", windows.ERROR_FILE_NOT_FOUND
}

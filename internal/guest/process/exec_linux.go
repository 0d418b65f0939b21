package process

import (
	"strings"

	"golang.org/x/sys/unix"
)

// LookPath finds a program as execvp does, but by the PATH in env and relative to workDir.
func LookPath(name string, env []string, workDir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var searchPath string
	for _, variable := range env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			searchPath = value
		}
	}
	failure := unix.ENOENT
	for dir := range strings.SplitSeq(searchPath, ":") {
		if !strings.HasPrefix(dir, "/") {
			dir = workDir + "/" + dir
		}
		path := dir + "/" + name
		var stat unix.Stat_t
		if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
		failure = unix.EACCES
	}
	return "", failure
}

// ExitCode returns the code that a shell reports for a process that ended with this status.
func ExitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

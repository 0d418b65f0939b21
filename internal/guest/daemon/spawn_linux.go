package daemon

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/wire"
)

// A spawner starts processes and reaps them, and the orphans that they leave.
type spawner struct {
	null int // /dev/null, opened before the agent can remove it
	// oomScoreAdj is the guest's own, which commands inherit.
	oomScoreAdj func() int

	mu      sync.Mutex
	waiting map[int]func(code int)
	spawned chan struct{}
}

func newSpawner() (*spawner, error) {
	null, err := unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		// An empty pipe reads the same.
		var pipe [2]int
		if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
			return nil, err
		}
		null, _ = pipe[0], unix.Close(pipe[1])
	}
	_ = unix.SetNonblock(null, false)
	// The box's first process may be one that never reaps.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	s := &spawner{null: null, waiting: map[int]func(int){}, spawned: make(chan struct{}, 1)}
	s.oomScoreAdj = sync.OnceValue(func() int {
		text, _ := os.ReadFile("/proc/self/oom_score_adj")
		value, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return value
	})
	countResumes()
	go s.reap()
	return s, nil
}

func (s *spawner) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if errors.Is(err, unix.ECHILD) {
			<-s.spawned
			continue
		}
		s.mu.Lock()
		exited := s.waiting[pid]
		delete(s.waiting, pid)
		s.mu.Unlock()
		if exited != nil {
			exited(exitCode(status))
		}
	}
}

// spawn starts c in a session of its own, and calls exited when it ends.
func (s *spawner) spawn(c *wire.Command, stdio [3]int, exited func(code int)) (child, error) {
	path, args := self(), append([]string{self()}, c.Args...)
	if !c.Self {
		var err error
		if path, err = lookPath(c.Args[0], c.Env, c.Dir); err != nil {
			return child{}, err
		}
		args = c.Args
	}
	attr := &syscall.ProcAttr{
		Dir: c.Dir, Env: c.Env,
		Files: []uintptr{uintptr(stdio[0]), uintptr(stdio[1]), uintptr(stdio[2])},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: c.Rows > 0},
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	setMark(markLimit(c.Mark))
	defer setMark(unix.RLIM_INFINITY) // or another guest's sweep would take this one too
	pid, err := syscall.ForkExec(path, args, attr)
	if errors.Is(err, unix.ENOEXEC) {
		// A script with no "#!" line, which execvp also gives to the shell.
		if shell, shellErr := syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr); shellErr == nil {
			pid, err = shell, nil
		}
	}
	if err != nil {
		return child{}, err
	}
	if c.OOMBias > 0 {
		s.biasOOMKiller(pid, int(c.OOMBias))
	}
	s.waiting[pid] = exited
	select {
	case s.spawned <- struct{}{}:
	default:
	}
	return child{pid, c.Mark}, nil
}

// biasOOMKiller makes the kernel readier to kill a process, and its later children, than the guest.
// Lowering the guest's own score would need a capability that a box lacks.
func (s *spawner) biasOOMKiller(pid, bias int) {
	const highest = 1000
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/oom_score_adj", unix.O_WRONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	_, _ = unix.Write(fd, []byte(strconv.Itoa(min(s.oomScoreAdj()+bias, highest))))
	_ = unix.Close(fd)
}

func checkFolder(dir string) error { return unix.Access(dir+"/.", unix.X_OK) }

// lookPath finds a program as execvp does, but by the PATH in env and from dir.
func lookPath(name string, env []string, dir string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var search string
	for _, v := range env {
		if value, ok := strings.CutPrefix(v, "PATH="); ok {
			search = value
		}
	}
	failure := unix.ENOENT
	for folder := range strings.SplitSeq(search, ":") {
		if !strings.HasPrefix(folder, "/") {
			folder = dir + "/" + folder
		}
		path := folder + "/" + name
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

func exitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

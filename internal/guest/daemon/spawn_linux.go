package daemon

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/process"
	"paddock/internal/guest/self"
	"paddock/internal/guest/wire"
)

// A spawner starts processes and reaps them, and the orphans that they leave.
type spawner struct {
	null int // /dev/null, opened before the agent can remove it
	// oomScoreAdj returns the guest's own oom_score_adj, which commands inherit.
	oomScoreAdj func() int

	mu      sync.Mutex
	waiting map[int]func(code int) // what to call when a process exits, by its id
	spawned chan struct{}          // wakes the reaper when it has no children
}

func newSpawner() (*spawner, error) {
	null, err := openNull()
	if err != nil {
		return nil, err
	}
	// The guest adopts its commands' orphans, since the box's first process may be one that never reaps.
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	s := &spawner{
		null:        null,
		oomScoreAdj: sync.OnceValue(readOOMScoreAdj),
		waiting:     map[int]func(int){},
		spawned:     make(chan struct{}, 1),
	}
	countResumes()
	go s.reap()
	return s, nil
}

// openNull opens /dev/null for reading. If that fails it returns an empty pipe, which reads the same.
func openNull() (fd int, err error) {
	fd, err = unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err == nil {
		_ = unix.SetNonblock(fd, false)
		return fd, nil
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return -1, err
	}
	_ = unix.Close(pipe[1])
	return pipe[0], nil
}

func readOOMScoreAdj() int {
	text, _ := os.ReadFile("/proc/self/oom_score_adj")
	value, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return value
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
			exited(process.ExitCode(status))
		}
	}
}

// spawn starts c in a session of its own, and calls exited when it ends.
func (s *spawner) spawn(c *wire.Command, stdio [3]int, exited func(code int)) (child, error) {
	path, args, err := resolveProgram(c)
	if err != nil {
		return child{}, err
	}
	attr := &syscall.ProcAttr{
		Dir:   c.Dir,
		Env:   c.Env,
		Files: []uintptr{uintptr(stdio[0]), uintptr(stdio[1]), uintptr(stdio[2])},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: c.Rows > 0},
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	setMark(markLimit(c.Mark))
	defer setMark(unix.RLIM_INFINITY) // a guest that kept the mark would be ended by another guest's sweep
	pid, err := forkExec(path, args, attr)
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

// resolveProgram returns the file to run for c, and all its arguments.
func resolveProgram(c *wire.Command) (path string, args []string, err error) {
	if c.Self {
		return self.Path(), append([]string{self.Path()}, c.Args...), nil
	}
	path, err = process.LookPath(c.Args[0], c.Env, c.Dir)
	return path, c.Args, err
}

// forkExec starts a program. Like execvp, it gives a script with no "#!" line to the shell.
func forkExec(path string, args []string, attr *syscall.ProcAttr) (pid int, err error) {
	pid, err = syscall.ForkExec(path, args, attr)
	if !errors.Is(err, unix.ENOEXEC) {
		return pid, err
	}
	pid, shellErr := syscall.ForkExec("/bin/sh", append([]string{"sh", path}, args[1:]...), attr)
	if shellErr != nil {
		return 0, err
	}
	return pid, nil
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

// checkWorkDir returns the reason why a process cannot change to dir, if there is one.
func checkWorkDir(dir string) error { return unix.Access(dir+"/.", unix.X_OK) }

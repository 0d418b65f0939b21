package guest

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/wire"
)

// A command's processes are told from all others by a mark in their soft
// RLIMIT_RSS. No current kernel enforces that limit, and it is inherited
// through fork, exec, setsid and a change of user or environment. A cgroup
// would need rights that a box lacks, and a reaper for each command would
// double the cost of a short one.
const markBase = 1 << 62

// markStep keeps the mark whole in a program that copies limits in KiB.
const markStep = 1024

func markLimit(mark uint32) uint64 { return markBase + uint64(mark)*markStep }

// setMark marks the guest itself, for the next child to inherit.
func setMark(limit uint64) {
	_ = unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: limit, Max: unix.RLIM_INFINITY})
}

func hasMark(pid int, mark uint32) bool {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit) == nil {
		return limit.Cur == markLimit(mark)
	}
	// Another user's limits can be read only as text.
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/limits")
	return bytes.Contains(text, strconv.AppendUint(nil, markLimit(mark), 10))
}

type process struct {
	pid, parent, session int
	state                byte
	threads              int
	name                 string
}

// dead is false for a process whose first thread alone has exited.
func (p process) dead() bool { return (p.state == 'Z' || p.state == 'X') && p.threads <= 1 }

// processes lists everything in the box but this guest.
func processes() (all []process) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	own := os.Getpid()
	var buf [512]byte
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil || pid == own {
			continue
		}
		fd, err := unix.Open("/proc/"+name+"/stat", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		n, _ := unix.Read(fd, buf[:])
		_ = unix.Close(fd)
		// The name in brackets may hold anything, brackets too.
		stat := buf[:max(n, 0)]
		end := bytes.LastIndexByte(stat, ')') + 1
		f := strings.Fields(string(stat[end:]))
		if len(f) < 18 {
			continue
		}
		_, program, _ := strings.Cut(string(stat[:max(end-1, 0)]), "(")
		p := process{pid: pid, state: f[0][0], name: program}
		p.parent, _ = strconv.Atoi(f[1])
		p.session, _ = strconv.Atoi(f[3])
		p.threads, _ = strconv.Atoi(f[17])
		all = append(all, p)
	}
	return all
}

// family returns the living processes that have the mark, are in the session
// or are known already, with their descendants. It adds them to known.
func family(mark uint32, session int, known map[int]bool) (alive []int) {
	children := map[int][]process{}
	var queue []process
	for _, p := range processes() {
		if known[p.pid] || session != 0 && p.session == session || hasMark(p.pid, mark) {
			queue = append(queue, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	clear(known)
	for ; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		known[p.pid] = true
		if !p.dead() {
			alive = append(alive, p.pid)
		}
		queue = append(queue, children[p.pid]...)
	}
	return alive
}

// A child is a command's first process, and stands for all that it starts.
type child struct {
	pid  int
	mark uint32
}

func (c child) signal(s unix.Signal) { _ = unix.Kill(-c.pid, s) }

func (c child) terminate() []uint32 { return terminate(c.mark, c.pid, nil) }

func (child) release() {}

func sweep(mark uint32, pids []uint32) []uint32 { return terminate(mark, 0, pids) }

// terminate ends a command's processes: TERM, and KILL for those that outlast
// the grace period. It returns the ones that it could not end.
func terminate(mark uint32, session int, seeds []uint32) (survivors []uint32) {
	known := map[int]bool{}
	for _, pid := range seeds {
		known[int(pid)] = true
	}
	start, pause := time.Now(), time.Millisecond
	for round := 0; ; round++ {
		var signal unix.Signal // zero only asks whether we may
		if round == 0 {
			signal = unix.SIGTERM
		} else if time.Since(start) >= wire.KillGrace {
			signal = unix.SIGKILL
			if session != 0 {
				_ = unix.Kill(-session, signal)
			}
		}
		alive, foreign := family(mark, session, known), 0
		for _, pid := range alive {
			if errors.Is(unix.Kill(pid, signal), unix.EPERM) {
				foreign++
			} else if round == 0 {
				_ = unix.Kill(pid, unix.SIGCONT)
			}
		}
		if len(alive) == foreign || signal == unix.SIGKILL && time.Since(start) > killTime {
			if session != 0 && len(alive) == 0 {
				_ = unix.Kill(-session, unix.SIGKILL) // in case /proc is hidden
			}
			for _, pid := range alive[:min(len(alive), wire.MaxList)] {
				survivors = append(survivors, uint32(pid))
			}
			return survivors
		}
		time.Sleep(pause)
		pause = min(2*pause, 50*time.Millisecond)
	}
}

package daemon

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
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
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil || pid == own {
			continue
		}
		if p, ok := readProcess(pid); ok {
			all = append(all, p)
		}
	}
	return all
}

// readProcess returns false if the process is gone or hidden.
func readProcess(pid int) (process, bool) {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/stat", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return process{}, false
	}
	var buf [512]byte
	n, _ := unix.Read(fd, buf[:])
	_ = unix.Close(fd)
	// The name in brackets may hold anything, brackets too.
	stat := buf[:max(n, 0)]
	end := bytes.LastIndexByte(stat, ')') + 1
	f := strings.Fields(string(stat[end:]))
	if len(f) < 18 {
		return process{}, false
	}
	_, program, _ := strings.Cut(string(stat[:max(end-1, 0)]), "(")
	p := process{pid: pid, state: f[0][0], name: program}
	p.parent, _ = strconv.Atoi(f[1])
	p.session, _ = strconv.Atoi(f[3])
	p.threads, _ = strconv.Atoi(f[17])
	return p, true
}

// family returns the processes that have the mark, are in the session or are
// keys of known, with their descendants.
func family(mark uint32, session int, known map[int]bool) (members []process) {
	children := map[int][]process{}
	for _, p := range processes() {
		_, isKnown := known[p.pid]
		if isKnown || session != 0 && p.session == session || hasMark(p.pid, mark) {
			members = append(members, p)
		} else {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	for i := 0; i < len(members); i++ {
		members = append(members, children[members[i].pid]...)
	}
	return members
}

// initTasks counts the threads, beyond one, of the box's first process if that is this program.
func initTasks() uint32 {
	first, ok := readProcess(1)
	if !ok || first.name != processName {
		return 0
	}
	return uint32(max(first.threads-1, 0))
}

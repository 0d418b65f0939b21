package daemon

import (
	"bytes"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/process"
)

// A command's processes are distinguished from all others by a mark in their soft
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

// commandProcesses returns the processes that have the mark, are in the session or are
// keys of known, with their descendants.
func commandProcesses(mark uint32, session int, known map[int]bool) (members []process.Info) {
	children := map[int][]process.Info{}
	for _, p := range process.Others() {
		_, isKnown := known[p.PID]
		if isKnown || (session != 0 && p.Session == session) || hasMark(p.PID, mark) {
			members = append(members, p)
		} else {
			children[p.Parent] = append(children[p.Parent], p)
		}
	}
	// The list grows while it is read, so that it takes in every generation.
	for i := 0; i < len(members); i++ {
		members = append(members, children[members[i].PID]...)
	}
	return members
}

package admission

import (
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// noLimit stands in for a limit on tasks that is absent.
const noLimit = math.MaxInt32

// reservedPIDs is how many of the lowest process ids the kernel does not use again.
const reservedPIDs = 300

// taskLimits are the bounds on the tasks, which are processes and threads, that this process can start.
type taskLimits struct {
	// kernel bounds all the machine's tasks, and user those of this user.
	kernel, user int64
	// groups has the limit of each control group above this process, by the file that counts its tasks.
	groups map[string]int64
}

var machineTaskLimits = sync.OnceValue(func() taskLimits {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	l := taskLimits{
		kernel: min(readNumber("/proc/sys/kernel/pid_max", noLimit)-reservedPIDs, readNumber("/proc/sys/kernel/threads-max", noLimit)),
		user:   noLimit,
		groups: findTaskGroups("/sys/fs/cgroup", string(memberships)),
	}
	var rlimit unix.Rlimit
	// The kernel does not hold root to this limit.
	if os.Getuid() != 0 && unix.Getrlimit(unix.RLIMIT_NPROC, &rlimit) == nil {
		l.user = int64(min(rlimit.Cur, noLimit))
	}
	return l
})

func findTaskGroups(root, memberships string) map[string]int64 {
	groups := map[string]int64{}
	for _, dir := range groupsAbove(memberships, "pids") {
		for _, group := range []string{root + "/pids" + dir, root + dir} {
			if limit := readNumber(group+"/pids.max", noLimit); limit < noLimit {
				groups[group+"/pids.current"] = limit
			}
		}
	}
	return groups
}

// MachineTasks is the lowest of the limits on processes and threads that apply to this process.
func MachineTasks() int64 {
	l := machineTaskLimits()
	lowest := min(l.kernel, l.user)
	for _, limit := range l.groups {
		lowest = min(lowest, limit)
	}
	return lowest
}

// FreeTasks is how many more processes and threads this process and its children could start.
func FreeTasks() int64 { return machineTaskLimits().free(allTasks(loadavg()), ownTasks) }

// free returns the room under the tightest limit, given the machine's count of tasks and a way to count this user's.
func (l taskLimits) free(all int64, own func() int64) int64 {
	free := l.kernel - all
	for counter, limit := range l.groups {
		free = min(free, limit-readNumber(counter, 0))
	}
	// Counting the user's tasks is slow, so the machine's count stands in while it is far from the user's limit.
	if all < l.user/2 {
		free = min(free, l.user-all)
	} else if l.user-all < free {
		free = min(free, l.user-own())
	}
	return max(free, 0)
}

// allTasks reads the number of the machine's tasks from the text of /proc/loadavg.
func allTasks(loadavg string) int64 {
	_, rest, _ := strings.Cut(loadavg, "/")
	count, _, _ := strings.Cut(rest, " ")
	all, _ := strconv.ParseInt(count, 10, 64)
	return all
}

// ownTasks counts this user's tasks. A process's task directory has a link for each thread, and two more.
func ownTasks() (count int64) {
	entries, _ := os.ReadDir("/proc")
	uid := uint32(os.Getuid())
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		var stat syscall.Stat_t
		if syscall.Stat("/proc/"+entry.Name()+"/task", &stat) == nil && stat.Uid == uid {
			count += max(int64(stat.Nlink)-2, 1)
		}
	}
	return count
}

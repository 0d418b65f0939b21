package admission

import (
	"math"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
)

// unknownMemory stands in on a system without /proc.
const unknownMemory = 8 << 30

// A limit is a control group above this process that bounds memory.
type limit struct {
	bytes              int64
	usage, stat, cache string // two files, and the prefix of the lines in the second that count cached files
}

var limits = sync.OnceValue(func() []limit {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return findLimits("/sys/fs/cgroup", string(groups), meminfo("MemTotal:"))
})

func findLimits(root, memberships string, total int64) (found []limit) {
	for _, dir := range groupsAbove(memberships, "memory") {
		v1, v2 := root+"/memory"+dir+"/memory.", root+dir+"/memory."
		for _, l := range []limit{
			{number(v1+"limit_in_bytes", math.MaxInt64), v1 + "usage_in_bytes", v1 + "stat", "total_"},
			{number(v2+"max", math.MaxInt64), v2 + "current", v2 + "stat", ""},
		} {
			if l.bytes < total {
				found = append(found, l)
			}
		}
	}
	return found
}

// groupsAbove reads the text of /proc/self/cgroup, and returns the paths of the
// process's own control groups for a controller, and of all groups above those.
func groupsAbove(memberships, controller string) (dirs []string) {
	for line := range strings.Lines(memberships) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != controller || !path.IsAbs(fields[2]) {
			continue
		}
		for dir := fields[2]; dir != "/"; dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
		dirs = append(dirs, "/")
	}
	return dirs
}

// free counts cached files as free, as MemAvailable does.
func (l limit) free() int64 {
	return l.bytes - number(l.usage, 0) + field(l.stat, l.cache+"inactive_file", 0) + field(l.stat, l.cache+"active_file", 0)
}

// MachineMemory is the machine's memory, or this process's cgroup limit if that is lower.
var MachineMemory = sync.OnceValue(func() int64 {
	total := meminfo("MemTotal:")
	for _, l := range limits() {
		total = min(total, l.bytes)
	}
	return total
})

// FreeMemory is how much memory this process and its children could still take.
func FreeMemory() int64 { return max(freeUnderLimitsAbove(0), 0) }

// availableMemory overlooks a small control group, in which nothing would ever start.
func availableMemory() int64 { return freeUnderLimitsAbove(4 * floor) }

func freeUnderLimitsAbove(bytes int64) int64 {
	free := meminfo("MemAvailable:")
	for _, l := range limits() {
		if l.bytes > bytes {
			free = min(free, l.free())
		}
	}
	return free
}

// crowded reports whether many threads are ready to run for each CPU just now.
func crowded() bool {
	_, now := tooMany(loadavg(), runtime.NumCPU())
	return now
}

// overloaded reports whether that was also so over the last minute.
func overloaded() bool {
	minute, now := tooMany(loadavg(), runtime.NumCPU())
	return minute && now
}

func loadavg() string {
	text, _ := os.ReadFile("/proc/loadavg")
	return string(text)
}

func tooMany(loadavg string, cpus int) (minute, now bool) {
	f := strings.Fields(strings.ReplaceAll(loadavg, "/", " "))
	if len(f) < 4 {
		return false, false
	}
	average, _ := strconv.ParseFloat(f[0], 64)
	runnable, _ := strconv.ParseFloat(f[3], 64)
	return average > float64(32*cpus), runnable > float64(32*cpus)
}

func meminfo(name string) int64 { return field("/proc/meminfo", name, unknownMemory>>10) << 10 }

// field reads the number after a name at the start of a line.
func field(file, name string, otherwise int64) int64 {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == name {
			if n, err := strconv.ParseInt(f[1], 10, 64); err == nil {
				return n
			}
		}
	}
	return otherwise
}

// number reads a file of one number. A limit's may be missing, or hold "max".
func number(file string, otherwise int64) int64 {
	text, _ := os.ReadFile(file)
	if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return n
	}
	return otherwise
}

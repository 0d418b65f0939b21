package admission

import (
	"math"
	"os"
	"sync"
)

// unknownMemory is the amount to assume on a system without /proc.
const unknownMemory = 8 << 30

// A memoryLimit is a control group above this process that bounds memory.
type memoryLimit struct {
	bytes               int64
	usageFile, statFile string
	// statPrefix starts the lines of statFile that count the group together with those below it.
	statPrefix string
}

var memoryLimits = sync.OnceValue(func() []memoryLimit {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	return findMemoryLimits("/sys/fs/cgroup", string(groups), meminfo("MemTotal:"))
})

func findMemoryLimits(root, memberships string, total int64) (found []memoryLimit) {
	for _, dir := range groupsAbove(memberships, "memory") {
		v1, v2 := root+"/memory"+dir+"/memory.", root+dir+"/memory."
		for _, l := range []memoryLimit{
			{readNumber(v1+"limit_in_bytes", math.MaxInt64), v1 + "usage_in_bytes", v1 + "stat", "total_"},
			{readNumber(v2+"max", math.MaxInt64), v2 + "current", v2 + "stat", ""},
		} {
			if l.bytes < total {
				found = append(found, l)
			}
		}
	}
	return found
}

// free counts cached files as free, as MemAvailable does.
func (l memoryLimit) free() int64 {
	used := readNumber(l.usageFile, 0)
	cached := readField(l.statFile, l.statPrefix+"inactive_file", 0) + readField(l.statFile, l.statPrefix+"active_file", 0)
	return l.bytes - used + cached
}

// MachineMemory is the machine's memory, or this process's cgroup limit if that is lower.
var MachineMemory = sync.OnceValue(func() int64 {
	total := meminfo("MemTotal:")
	for _, l := range memoryLimits() {
		total = min(total, l.bytes)
	}
	return total
})

// FreeMemory is how much memory this process and its children could still take.
func FreeMemory() int64 { return max(freeUnderLimitsAbove(0), 0) }

// availableMemory is FreeMemory, but ignores a small control group, in which nothing would ever start.
func availableMemory() int64 { return freeUnderLimitsAbove(4 * minFreeMemory) }

// freeUnderLimitsAbove returns the free memory, heeding only the limits that are larger than bytes.
func freeUnderLimitsAbove(bytes int64) int64 {
	free := meminfo("MemAvailable:")
	for _, l := range memoryLimits() {
		if l.bytes > bytes {
			free = min(free, l.free())
		}
	}
	return free
}

// meminfo returns an entry of /proc/meminfo, in bytes.
func meminfo(name string) int64 { return readField("/proc/meminfo", name, unknownMemory>>10) << 10 }

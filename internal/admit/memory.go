package admit

import (
	"math"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
)

// unknownMemory stands in on a system without /proc.
const unknownMemory = 8 << 30

// MachineMemory is the machine's memory, or this process's cgroup limit if that is lower.
var MachineMemory = sync.OnceValue(func() int64 {
	total := meminfo("MemTotal:", unknownMemory)
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 || fields[1] != "" && fields[1] != "memory" || !path.IsAbs(fields[2]) {
			continue
		}
		for dir := fields[2]; ; dir = path.Dir(dir) {
			total = min(total, number("/sys/fs/cgroup"+dir+"/memory.max"), number("/sys/fs/cgroup/memory"+dir+"/memory.limit_in_bytes"))
			if dir == "/" {
				break
			}
		}
	}
	return total
})

func availableMemory() int64 { return meminfo("MemAvailable:", unknownMemory) }

func meminfo(name string, otherwise int64) int64 {
	text, _ := os.ReadFile("/proc/meminfo")
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == name {
			if kib, err := strconv.ParseInt(f[1], 10, 64); err == nil {
				return kib << 10
			}
		}
	}
	return otherwise
}

// number reads a cgroup limit, where a missing file and "max" mean none.
func number(file string) int64 {
	text, _ := os.ReadFile(file)
	if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return n
	}
	return math.MaxInt64
}

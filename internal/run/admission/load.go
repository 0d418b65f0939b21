package admission

import (
	"os"
	"runtime"
	"strconv"
	"strings"
)

// maxRunnablePerCPU is how many threads may be ready to run for each CPU before the machine counts as crowded.
const maxRunnablePerCPU = 32

// crowded reports whether many threads are ready to run for each CPU just now.
func crowded() bool {
	_, now := highLoad(loadavg(), runtime.NumCPU())
	return now
}

// overloaded reports whether that was also so over the last minute.
func overloaded() bool {
	minute, now := highLoad(loadavg(), runtime.NumCPU())
	return minute && now
}

func loadavg() string {
	text, _ := os.ReadFile("/proc/loadavg")
	return string(text)
}

// highLoad reads the text of /proc/loadavg, and reports whether the load is too high over the last minute, and now.
func highLoad(loadavg string, cpus int) (minute, now bool) {
	f := strings.Fields(strings.ReplaceAll(loadavg, "/", " "))
	if len(f) < 4 {
		return false, false
	}
	average, _ := strconv.ParseFloat(f[0], 64)
	runnable, _ := strconv.ParseFloat(f[3], 64)
	return average > float64(maxRunnablePerCPU*cpus), runnable > float64(maxRunnablePerCPU*cpus)
}

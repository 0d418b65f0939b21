package container

// Limits for a box whose spec states none. Its CPU is an equal share.
const (
	DefaultProcesses = 4096
	DefaultDisk      = 32 << 30
)

// DefaultMemory is the limit for such a box on a machine with this much.
func DefaultMemory(machine int64) int64 { return machine / 2 }

// GuestRoom is how many more tasks the guests may have than the box's limit.
const GuestRoom = 64

// GVisorTasks is how many of the host's tasks to allow a gVisor that has a limit
// on processes. It is only a backstop: gVisor spends several on each process,
// and dies if it is refused one, so it counts the box's own limit itself.
func GVisorTasks(processes int64, cpus int) int64 {
	return min((processes+GuestRoom)*4+int64(64*cpus)+512, 1<<22)
}

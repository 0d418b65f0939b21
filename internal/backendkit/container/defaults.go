package container

// Limits for a box whose spec states none. Such a box gets an equal share of CPU time.
const (
	DefaultProcesses = 4096
	DefaultDisk      = 32 << 30
)

// DefaultMemory returns the memory limit for a box that states none, given the machine's memory.
func DefaultMemory(machine int64) int64 { return machine / 2 }

// GuestRoom is how many more tasks a box may have than its stated limit, for the threads of its guests.
const GuestRoom = 64

// GVisorTasks is how many of the host's tasks to allow a gVisor that has a limit
// on processes. It is only a backstop: gVisor spends several on each process,
// and dies if it is refused one, so it counts the box's own limit itself.
func GVisorTasks(processes int64, cpus int) int64 {
	const maxPIDs = 1 << 22 // the most that Linux accepts as a limit
	forBox := (processes + GuestRoom) * 4
	forGVisor := int64(64*cpus) + 512
	return min(forBox+forGVisor, maxPIDs)
}

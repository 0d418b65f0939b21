package daemon

import (
	"os"
	"time"
)

// prepare returns the process's arguments. It adds no subcommands: the rest serve containers.
func prepare(map[string]func([]string) error) []string { return os.Args[1:] }

// surviveSignals has no signals to catch.
func surviveSignals() {}

// initTasks has no first process to count.
func initTasks() uint32 { return 0 }

// spareThreads has no limit on processes to guard against.
func spareThreads(int) {}

// settle has no main command to wait for.
func settle(time.Duration) {}

func self() string {
	path, _ := os.Executable()
	return path
}

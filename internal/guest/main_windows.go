package guest

import (
	"os"
	"time"
)

// prepare adds no subcommands: the rest serve containers.
func prepare(map[string]func([]string) error) {}

// spareThreads has no limit on processes to guard against.
func spareThreads() {}

// settle has no main command to wait for.
func settle(time.Duration) {}

func self() string {
	path, _ := os.Executable()
	return path
}

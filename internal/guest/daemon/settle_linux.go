package daemon

import (
	"slices"
	"time"
)

// settle waits until the box has been seen at rest twice in a row. By then a
// main command that was going to fail at once has done so.
func settle(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for quiet := 0; ; time.Sleep(time.Millisecond) {
		if quiet++; !atRest(processes(), processName) {
			quiet = 0
		}
		if quiet == 2 || time.Now().After(deadline) {
			return
		}
	}
}

// atRest reports whether the main command is alive, and nothing has work to do.
func atRest(all []process, own string) bool {
	first := slices.IndexFunc(all, func(p process) bool { return p.pid == 1 })
	if first < 0 || all[first].state != 'S' || slices.ContainsFunc(all, func(p process) bool { return p.state == 'R' || p.state == 'D' }) {
		return false
	}
	// The state is that of one thread, so our own init may look asleep while it
	// is about to start the main command, or to follow it in exiting.
	// Under Docker's init, our entrypoint may look asleep before it becomes the main command.
	isInit := all[first].name == own || all[first].name == "docker-init"
	return !isInit || slices.ContainsFunc(all, func(p process) bool { return p.parent == 1 && p.name != own && !p.dead() })
}

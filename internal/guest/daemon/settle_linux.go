package daemon

import (
	"slices"
	"time"

	"paddock/internal/guest/process"
	"paddock/internal/guest/self"
)

// settle waits until the box has been seen idle twice in a row. By then a
// main command that was going to fail at once has done so.
func settle(limit time.Duration) {
	deadline := time.Now().Add(limit)
	timesIdle := 0
	for {
		if isIdle(process.Others()) {
			timesIdle++
		} else {
			timesIdle = 0
		}
		if timesIdle == 2 || time.Now().After(deadline) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// isIdle reports whether the main command is alive, and no process has work to do.
func isIdle(all []process.Info) bool {
	i := slices.IndexFunc(all, func(p process.Info) bool { return p.PID == 1 })
	if i < 0 || all[i].State != 'S' {
		return false
	}
	if slices.ContainsFunc(all, func(p process.Info) bool { return p.State == 'R' || p.State == 'D' }) {
		return false
	}
	if name := all[i].Name; name != self.Name && name != "docker-init" {
		return true // process 1 is the main command
	}
	// Process 1 is an init, so the main command must be among its children. A process's state is that of one thread,
	// so the guest program's init may look asleep while it is about to start the main command, or to follow it in exiting.
	return slices.ContainsFunc(all, func(p process.Info) bool { return isMainCommand(p, all[i]) })
}

// isMainCommand reports whether p is the living main command of an init.
//
// Orphans are the init's children too, but only the main command leads a process group in the init's session.
// Under Docker's init, the guest program's entrypoint is in that place until it becomes the main command.
func isMainCommand(p, first process.Info) bool {
	leadsGroup := p.Group == p.PID && p.Session == first.Session
	return p.Parent == first.PID && leadsGroup && p.Name != self.Name && !p.Dead()
}

// initTasks counts the threads, beyond one, of the box's first process if that is this program.
func initTasks() uint32 {
	first, ok := process.Read(1)
	if !ok || first.Name != self.Name {
		return 0
	}
	return uint32(max(first.Threads-1, 0))
}

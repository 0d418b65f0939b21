package daemon

import "time"

// settle returns at once, since a Windows box has no main command to wait for.
func settle(time.Duration) {}

// initTasks returns zero, since a Windows box's first process is never this program.
func initTasks() uint32 { return 0 }

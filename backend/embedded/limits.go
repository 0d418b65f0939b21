//go:build linux

package embedded

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/optional"
	"paddock/internal/run/admission"
	"paddock/spec"
)

var _ optional.ProcessLimiter = (*box)(nil)

// processLimit returns the box's stated or default limit on processes, or zero for none.
func processLimit(b *spec.Box) int64 {
	return max(cmp.Or(b.Limits.Processes, container.DefaultProcesses), 0)
}

// taskLimit returns the limit that a box starts with, until ExemptTasks says how much room the guests need.
func taskLimit(b *spec.Box) int64 {
	if n := processLimit(b); n > 0 {
		return n + container.GuestRoom
	}
	return 0
}

func memoryLimit(b *spec.Box) int64 {
	return cmp.Or(b.Limits.Memory, container.DefaultMemory(admission.MachineMemory()))
}

// minOpenFiles is the lowest limit on open files that a box gets without stating one.
const minOpenFiles = 16 << 10

// rlimits returns the box's resource limits. If this process has a low limit on open files, it adds
// a higher one, since gVisor would pass that limit on to the box and Docker's engine would not.
func rlimits(b *spec.Box) []spec.Rlimit {
	if slices.ContainsFunc(b.Limits.Rlimits, func(r spec.Rlimit) bool { return r.Name == "nofile" }) {
		return b.Limits.Rlimits
	}
	var own unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &own); err != nil || own.Max >= minOpenFiles {
		return b.Limits.Rlimits
	}
	return append(slices.Clone(b.Limits.Rlimits), spec.Rlimit{Name: "nofile", Soft: minOpenFiles, Hard: minOpenFiles})
}

func diskLimit(b *spec.Box) int64 { return cmp.Or(b.Limits.Disk, container.DefaultDisk) }

// ExemptTasks implements optional.ProcessLimiter.
func (b *box) ExemptTasks(ctx context.Context, tasks int64) error {
	if b.spec.Limits.Processes <= 0 {
		return nil
	}
	return b.call(ctx, "LimitTasks", boxRequest{Tasks: b.spec.Limits.Processes + tasks}, nil)
}

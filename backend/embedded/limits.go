//go:build linux

package embedded

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/optional"
	"paddock/internal/run/admission"
	"paddock/spec"
)

var (
	_ optional.Meter          = (*box)(nil)
	_ optional.Gauge          = (*box)(nil)
	_ optional.ProcessLimiter = (*box)(nil)
)

// processLimit is zero for none.
func processLimit(b *spec.Box) int64 {
	return max(cmp.Or(b.Limits.Processes, container.DefaultProcesses), 0)
}

// taskLimit is what a box starts with, until ExemptTasks says how much room the guests need.
func taskLimit(b *spec.Box) int64 {
	if n := processLimit(b); n > 0 {
		return n + container.GuestRoom
	}
	return 0
}

func memoryLimit(b *spec.Box) int64 {
	return cmp.Or(b.Limits.Memory, container.DefaultMemory(admission.MachineMemory()))
}

// minOpenFiles is the least limit on open files that a box gets without stating one.
const minOpenFiles = 16 << 10

// rlimits keeps a low "ulimit -n" of this process from the box. gVisor would pass it on, where Docker's engine has its own.
func rlimits(b *spec.Box) []spec.Rlimit {
	var own unix.Rlimit
	stated := slices.ContainsFunc(b.Limits.Rlimits, func(r spec.Rlimit) bool { return r.Name == "nofile" })
	if stated || unix.Getrlimit(unix.RLIMIT_NOFILE, &own) != nil || own.Max >= minOpenFiles {
		return b.Limits.Rlimits
	}
	return append(slices.Clone(b.Limits.Rlimits), spec.Rlimit{Name: "nofile", Soft: minOpenFiles, Hard: minOpenFiles})
}

func diskLimit(b *spec.Box) int64 { return cmp.Or(b.Limits.Disk, container.DefaultDisk) }

// ExemptTasks implements ability.ProcessLimiter.
func (b *box) ExemptTasks(ctx context.Context, tasks int64) error {
	if b.spec.Limits.Processes <= 0 {
		return nil
	}
	return b.call(ctx, "LimitTasks", boxRequest{Tasks: b.spec.Limits.Processes + tasks}, nil)
}

// PeakMemory implements ability.Meter. It includes gVisor's own, and is not known for a box that shares its kernel.
func (b *box) PeakMemory(context.Context) int64 {
	if b.kernel.shared() {
		return 0
	}
	return b.kernel.group.PeakMemory()
}

// DiskFolder implements ability.Gauge.
func (b *box) DiskFolder() string { return b.dir }

// hostTasksPerTask is how many of the host's tasks gVisor spends on a process: a stub, and a thread of that.
const hostTasksPerTask = 2

// Usage implements ability.Gauge.
func (b *box) Usage(ctx context.Context, resource optional.Resource) (int64, error) {
	var usage boxUsage
	if err := b.call(ctx, "Measure", boxRequest{}, &usage); err != nil {
		return 0, err
	}
	switch resource {
	case optional.Memory:
		return usage.Memory, nil
	case optional.Processes:
		return usage.Tasks * hostTasksPerTask, nil
	case optional.Disk:
		return usage.Disk + b.volumeUsage(), nil
	}
	// All of a box's files are in a few of the host's, so it uses up no inodes there.
	return 0, fmt.Errorf("an embedded box does not measure %s", resource)
}

// volumeUsage adds up the blocks of the files that hold the box's writable volumes.
func (b *box) volumeUsage() (bytes int64) {
	for _, m := range b.resolved {
		if m.Kind != spec.MountVolume || m.ReadOnly {
			continue
		}
		var stat unix.Stat_t
		if unix.Stat(filepath.Join(m.Source, ".gvisor.filestore."+b.kernel.id), &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}

package hostguard

import (
	"io"
	"math"

	"golang.org/x/sys/unix"

	"paddock/internal/backendkit/optional"
	"paddock/internal/run/admission"
)

// Local is the machine that this process runs on, as far as its control groups and limits let it have that.
type Local struct {
	// OwnDir is a directory that this process may write to. Room on its disk
	// is set aside there if the boxes' own directory is closed to this process.
	OwnDir string
}

var _ Machine = Local{}

// unlimited is the free amount of what a file system does not count. It can be added to without overflow.
const unlimited = math.MaxInt64 / 4

// Free implements Machine. On a disk it counts what a user other than root may have.
func (Local) Free(resource optional.Resource, dir string) (int64, error) {
	switch resource {
	case optional.Memory:
		return admission.FreeMemory(), nil
	case optional.Processes:
		return admission.FreeTasks(), nil
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return 0, err
	}
	switch {
	case resource == optional.Disk && fs.Blocks > 0:
		return int64(min(fs.Bavail*uint64(fs.Bsize), unlimited)), nil
	case resource == optional.Inodes && fs.Files > 0:
		return int64(min(fs.Ffree, unlimited)), nil
	}
	return unlimited, nil
}

// Capacity implements Machine.
func (Local) Capacity(resource optional.Resource) int64 {
	if resource == optional.Memory {
		return admission.MachineMemory()
	}
	return admission.MachineTasks()
}

// Device implements Machine.
func (Local) Device(dir string) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Stat(dir, &stat)
	return uint64(stat.Dev), err //nolint:unconvert // its type differs between systems
}

// SetAside implements Machine, with a file that has no name and so cannot be left behind.
func (l Local) SetAside(dir string, bytes int64) (io.Closer, error) {
	file, err := allocateUnnamed(dir, bytes)
	if err == nil {
		return file, nil
	}
	if !l.sameDisk(dir, l.OwnDir) {
		return nil, err
	}
	return allocateUnnamed(l.OwnDir, bytes)
}

func (l Local) sameDisk(a, b string) bool {
	deviceA, errA := l.Device(a)
	deviceB, errB := l.Device(b)
	return errA == nil && errB == nil && deviceA == deviceB
}

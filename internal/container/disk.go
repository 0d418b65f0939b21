package container

import (
	"context"
	"fmt"
	"io"
	"math"

	"golang.org/x/sys/unix"

	"paddock/backend"
)

// FreeSpace returns how many bytes a user other than root may still write to the disk that holds dir.
func FreeSpace(dir string) (int64, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return 0, err
	} else if fs.Blocks == 0 {
		return math.MaxInt64, nil // it does not count them
	}
	return int64(fs.Bavail * uint64(fs.Bsize)), nil
}

// fullDisk is the free space below which a write may have been refused.
const fullDisk = 4 << 20

// A DiskAlarm makes a box a fault when the host's disk under it is full. The box
// would see only failed writes, and its sample be scored as if the agent had failed.
type DiskAlarm struct {
	dir  string
	rung context.Context
	ring context.CancelCauseFunc
}

// NewDiskAlarm returns an alarm for the disk that holds dir. It never rings if that cannot be seen.
func NewDiskAlarm(dir string) *DiskAlarm {
	a := &DiskAlarm{dir: dir}
	a.rung, a.ring = context.WithCancelCause(context.Background())
	return a
}

// Guard looks at the disk whenever a guest answers, and withholds the answer if it is full.
func (a *DiskAlarm) Guard(stream io.ReadWriteCloser) io.ReadWriteCloser { return guarded{stream, a} }

type guarded struct {
	io.ReadWriteCloser
	*DiskAlarm
}

func (g guarded) Read(p []byte) (int, error) {
	n, err := g.ReadWriteCloser.Read(p)
	if g.check() != nil {
		return 0, backend.ErrNotStarted // which is never taken for the agent's doing
	}
	return n, err
}

func (a *DiskAlarm) check() error {
	if free, err := FreeSpace(a.dir); err == nil && free < fullDisk {
		a.ring(fmt.Errorf("the disk that holds its files is full; make room in %s", a.dir))
	}
	return context.Cause(a.rung)
}

// Wait is a box's wait, which also ends with the alarm.
func (a *DiskAlarm) Wait(ctx context.Context, wait func(context.Context) (backend.Exit, error)) (backend.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.rung, cancel)()
	exit, err := wait(ctx)
	if full := a.check(); full != nil {
		return backend.Exit{}, full
	}
	return exit, err
}

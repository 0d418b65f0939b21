package docker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/moby/moby/client"

	"paddock/internal/container"
)

// A diskWatch stops boxes that write too much. Few engines have quotas, and
// measuring a box walks all its files. So it reads only the free space of the
// engine's disk, and measures a box when enough has gone since that started.
// That also spares a box whose files are large but sparse.
type diskWatch struct {
	free func() (int64, error)
	// limit is what a box may write, and reserve is how much of the disk to keep free.
	limit, reserve int64
	period         time.Duration

	mu    sync.Mutex
	boxes map[*writer]bool // false while one is being measured
	stop  context.CancelFunc
}

// A writer is a box under watch.
type writer struct {
	*box
	began, measured int64 // the free space at those times
}

var (
	errOverLimit = errors.New("it wrote more than its disk limit")
	errDiskFull  = errors.New("it was stopped, as it was filling the last of the Docker engine's disk; make room there")
)

// root is the engine's folder on this machine, or empty if the engine is elsewhere.
func (c *connection) root() string {
	if !c.endpoint.Local() {
		return ""
	}
	return c.info.DockerRootDir
}

// newDiskWatch returns nil if the engine's disk is not this machine's.
func (c *connection) newDiskWatch() *diskWatch {
	free := func() (int64, error) { return container.FreeSpace(c.root()) }
	if _, err := free(); err != nil {
		return nil
	}
	return &diskWatch{free: free, limit: container.DefaultDisk, reserve: 2 << 30, period: time.Second, boxes: map[*writer]bool{}}
}

// watch watches b until the function that it returns is called.
func (d *diskWatch) watch(b *box) (done func()) {
	free, _ := d.free()
	w := &writer{b, free, free}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.boxes[w] = true; len(d.boxes) == 1 {
		var ctx context.Context
		ctx, d.stop = context.WithCancel(context.Background())
		go d.run(ctx)
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if delete(d.boxes, w); len(d.boxes) == 0 {
			d.stop()
		}
	}
}

func (d *diskWatch) run(ctx context.Context) {
	for {
		select {
		case <-time.After(d.period):
		case <-ctx.Done():
			return
		}
		free, err := d.free()
		if err != nil {
			continue
		}
		most := d.limit
		if free < d.reserve {
			most = d.reserve
		}
		// Each on its own, since a box with millions of files takes long to measure.
		for _, w := range d.suspects(free, most) {
			go d.measure(ctx, w, most)
		}
	}
}

// suspects returns the boxes that may have written more than most since they
// started, unless they are being measured or little has gone since they were.
func (d *diskWatch) suspects(free, most int64) (found []*writer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for w, idle := range d.boxes {
		if w.measured = max(w.measured, free); idle && w.began-free > most && w.measured-free > most/16 {
			w.measured, d.boxes[w] = free, false
			found = append(found, w)
		}
	}
	return found
}

func (d *diskWatch) measure(ctx context.Context, w *writer, most int64) {
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	found, err := w.ContainerInspect(ctx, w.id, client.ContainerInspectOptions{Size: true})
	if size := found.Container.SizeRw; err == nil && size != nil && *size > most {
		// The agent is not to blame for a disk that had less room than its limit.
		why := errDiskFull
		if most == d.limit {
			why = errOverLimit
		}
		w.stopped.Store(&why)
		_, err = w.ContainerKill(ctx, w.id, client.ContainerKillOptions{})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, watched := d.boxes[w]; watched {
		d.boxes[w] = true
	}
	if err != nil {
		w.measured = w.began // so that it is tried again
	}
}

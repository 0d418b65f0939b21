//go:build linux

package embedded

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/cgroup"
	"paddock/internal/container"
	"paddock/internal/egress"
	"paddock/internal/ring"
	"paddock/internal/vnet"
	"paddock/spec"
)

// A sandbox has a folder, and each of its boxes one below that.
type sandbox struct {
	*plan
	id, dir  string
	layouts  map[string]container.Layout
	networks map[string]*vnet.Switch
	gateway  *egress.Gateway

	mu    sync.Mutex
	boxes []*box
}

// Files in a box's folder.
const (
	rootFolder = "root" // empty: gVisor wants one even when it mounts EROFS
	upperFile  = "upper.tar"
	cgroupFile = "cgroup.json"
	runLog     = "run.log"
	panicLog   = "panic.log"
)

func (p *plan) Create(ctx context.Context, owner backend.Owner, id string, _ backend.Notify) (backend.Sandbox, error) {
	if strings.ContainsAny(owner.Dir, ",%") {
		return nil, fmt.Errorf("gVisor cannot use the folder %s; set PADDOCK_STATE_DIR to a path without a comma or %%", owner.Dir)
	}
	s := &sandbox{plan: p, id: id, dir: filepath.Join(owner.Dir, id), layouts: map[string]container.Layout{}, networks: map[string]*vnet.Switch{}}
	if err := errors.Join(os.Mkdir(s.dir, 0o700), s.createNetworks()); err != nil {
		return nil, errors.Join(err, s.Remove(ctx))
	}
	return s, nil
}

func (s *sandbox) Start(ctx context.Context, name string) (backend.Box, error) {
	from := s.spec.Box(name)
	b := &box{
		spec: from, image: s.images[name], programs: s.programs, hostname: cmp.Or(from.Hostname, s.id),
		id:  fmt.Sprintf("%s-%d", s.id, slices.IndexFunc(s.spec.Boxes, func(b spec.Box) bool { return b.Name == name })),
		dir: filepath.Join(s.dir, name), logs: ring.New(container.LogSize), alarm: container.NewDiskAlarm(s.dir),
	}
	b.group = s.cgroups().Child("paddock-" + b.id)
	s.mu.Lock()
	s.boxes = append(s.boxes, b)
	s.mu.Unlock()
	s.connect(b)
	if err := b.prepare(s); err != nil {
		return nil, err
	}
	return b, b.boot(ctx)
}

func (s *sandbox) Remove(ctx context.Context) error {
	for _, b := range s.boxes {
		b.kill()
	}
	for _, b := range s.boxes {
		if b.ended != nil {
			if err := b.awaitEnd(ctx); err != nil {
				return err
			}
		}
	}
	if s.gateway != nil {
		s.gateway.Close()
	}
	for name, network := range s.networks {
		network.Close()
		delete(s.networks, name)
	}
	return removeSandbox(s.dir)
}

func (b *box) awaitEnd(ctx context.Context) error {
	for {
		select {
		case <-b.ended:
			b.watching.Wait()
			return nil
		case <-time.After(time.Second):
			killStrays(b.dir)
		case <-ctx.Done():
			return fmt.Errorf("gVisor's process %d does not end", b.runtime.Pid)
		}
	}
}

func removeSandbox(dir string) error {
	boxes, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, b := range boxes {
		if b.Name() == volumesFolder {
			continue // what is in there, a box wrote
		}
		// The file is written before the group is made, so half a file means no group.
		var group cgroup.Group
		if data, _ := os.ReadFile(filepath.Join(dir, b.Name(), cgroupFile)); json.Unmarshal(data, &group) == nil {
			err = errors.Join(err, group.Remove())
		}
	}
	if err != nil {
		return err
	}
	return removeAll(dir)
}

//go:build linux

package embedded

import (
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
	"paddock/internal/backendkit/cgroup"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/netstack"
	"paddock/internal/gateway/proxy"
	"paddock/spec"
)

// A sandbox has a folder, and each of its boxes one below that.
type sandbox struct {
	*plan
	id, dir  string
	layouts  map[string]container.Layout
	networks map[string]*netstack.Switch
	gateway  *proxy.Gateway
	kernels  map[string]*kernel // by box

	mu    sync.Mutex
	boxes []*box
}

// Files in a box's folder.
const (
	rootFolder = "root" // empty: gVisor wants one even when it mounts EROFS
	upperFile  = "upper.tar"
	cgroupFile = "cgroup.json"
	panicLog   = "panic.log"
)

func (p *plan) Create(ctx context.Context, owner backend.Owner, id string, _ backend.Notify) (backend.Sandbox, error) {
	if strings.ContainsAny(owner.Dir, ",%") {
		return nil, fmt.Errorf("gVisor cannot use the folder %s; set PADDOCK_STATE_DIR to a path without a comma or %%", owner.Dir)
	}
	s := &sandbox{
		plan: p, id: id, dir: filepath.Join(owner.Dir, id), kernels: assignKernels(p.spec),
		layouts: map[string]container.Layout{}, networks: map[string]*netstack.Switch{},
	}
	if err := errors.Join(os.Mkdir(s.dir, 0o700), s.createNetworks()); err != nil {
		return nil, errors.Join(err, s.Remove(ctx))
	}
	return s, nil
}

func (s *sandbox) Start(ctx context.Context, name string) (backend.Box, error) {
	index := slices.IndexFunc(s.spec.Boxes, func(b spec.Box) bool { return b.Name == name })
	k := s.kernels[name]
	b := &box{
		spec: &s.spec.Boxes[index], image: s.images[name], kernel: k, programs: s.programs,
		id: fmt.Sprintf("%s-%d", s.id, index), dir: filepath.Join(s.dir, name),
	}
	s.mu.Lock()
	s.boxes = append(s.boxes, b)
	s.mu.Unlock()

	k.starting.Lock()
	defer k.starting.Unlock()
	if k.failure != nil {
		return nil, k.failure
	}
	if k.id == "" {
		k.id, k.dir, k.group = b.id, b.dir, s.cgroups().Child("paddock-"+b.id)
	}
	s.connect(b)
	k.failure = b.start(ctx, s)
	return b, k.failure
}

func (b *box) start(ctx context.Context, s *sandbox) error {
	if err := b.prepare(s); err != nil {
		return err
	}
	if b.bootsKernel() {
		if err := b.createGroup(); err != nil {
			return err
		}
	}
	return b.boot(ctx)
}

func (s *sandbox) Remove(ctx context.Context) error {
	for _, b := range s.boxes {
		b.kernel.kill()
		b.keepStdin.Close()
		if first := b.takeFirstGuest(); first != nil {
			first.Close()
		}
	}
	for _, b := range s.boxes {
		if err := b.awaitEnd(ctx); err != nil {
			return err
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

// awaitEnd returns once all of gVisor's processes for the box have gone.
func (b *box) awaitEnd(ctx context.Context) error {
	if b.logs == nil {
		return nil
	}
	for gone := false; !gone; {
		select {
		case <-b.logs.closed:
			gone = true
		case <-time.After(time.Second):
			killStrays(b.kernel.dir)
		case <-ctx.Done():
			return fmt.Errorf("gVisor's processes for box %s do not end", b.spec.Name)
		}
	}
	if b.kernel.ended != nil {
		<-b.kernel.ended
	}
	b.watching.Wait()
	b.gofer.close()
	b.kernel.sentry.close()
	return nil
}

func removeSandbox(dir string) error {
	boxes, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, b := range boxes {
		if b.Name() == volumesFolder {
			continue // an earlier release kept a box's own files there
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

// removeAll also removes folders that are unreadable, as those in the volumes of a
// killed run of version 0.1.0 may be. No box may be running.
func removeAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

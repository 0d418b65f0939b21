package docker

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/errdefs"
	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/optional"
	"paddock/internal/run/state"
)

// maxHeld bounds the holders of a run, since some evaluations have an image for each sample.
const maxHeld = 16

// holders are a run's idle containers, one for each image that it has used lately.
// Only a running container keeps "docker system prune --all" from removing an image.
type holders struct {
	mu     sync.Mutex
	recent []*holder // the one last asked for comes last
}

type holder struct {
	image string

	mu        sync.Mutex
	container string
	dropped   bool
}

var _ optional.ImageHolder = (*plan)(nil)

// HoldImages implements ability.ImageHolder. An image that cannot be held is fetched
// again if it goes, so failures are left for the next call to retry.
func (p *plan) HoldImages(owner backend.Owner) {
	r, err := p.backend.run(p.connection, owner)
	if err != nil {
		return
	}
	var working sync.WaitGroup
	for _, img := range p.images {
		h, evicted := r.holders.touch(img.id)
		working.Go(func() { h.ensure(r, img) })
		if evicted != nil {
			working.Go(func() { evicted.drop(r) })
		}
	}
	working.Wait()
}

// touch returns the holder of an image, and the one that has to make room for it, if any.
func (all *holders) touch(image string) (h, evicted *holder) {
	all.mu.Lock()
	defer all.mu.Unlock()
	h = &holder{image: image}
	if i := slices.IndexFunc(all.recent, func(h *holder) bool { return h.image == image }); i >= 0 {
		h = all.recent[i]
		all.recent = slices.Delete(all.recent, i, i+1)
	}
	all.recent = append(all.recent, h)
	if len(all.recent) > maxHeld {
		evicted, all.recent = all.recent[0], all.recent[1:]
	}
	return h, evicted
}

// ensure starts the holder's container, unless it runs or another call is seeing to that.
func (h *holder) ensure(r *run, img *imageInfo) {
	if !h.mu.TryLock() {
		return
	}
	defer h.mu.Unlock()
	if h.dropped {
		return
	}
	ctx, cancel := finishing(context.Background())
	defer cancel()
	if h.container != "" {
		found, err := r.ContainerInspect(ctx, h.container, client.ContainerInspectOptions{})
		if err == nil && found.Container.State.Running {
			return
		}
		if r.removeContainer(ctx, h.container) != nil {
			return
		}
	}
	h.container = "paddock-" + r.id + "-holder-" + state.NewID()[:4]
	_ = r.startIdle(ctx, h.container, r.labels(), img)
}

func (h *holder) drop(r *run) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.dropped = true
	if h.container != "" {
		ctx, cancel := finishing(context.Background())
		defer cancel()
		_ = r.removeContainer(ctx, h.container) // the run's sweep tries again
	}
}

// startIdle starts a container that runs only the sleeping guest, with no rights and no network.
// While it runs, no prune removes its image, the run's guest volume or the volumes in mounts.
func (r *run) startIdle(ctx context.Context, name string, labels map[string]string, img *imageInfo, mounts ...mount.Mount) error {
	guest, err := r.guestVolume(ctx, img)
	if err != nil {
		return err
	}
	ctx, cancel := finishing(ctx)
	defer cancel()
	_, err = r.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: name,
		Config: &moby.Config{
			Image: img.id, Entrypoint: []string{container.GuestPath, "idle"}, User: "65534:65534", WorkingDir: "/",
			Labels: labels, Healthcheck: noHealthCheck, NetworkDisabled: true,
		},
		HostConfig: &moby.HostConfig{
			NetworkMode: "none", CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"}, ReadonlyRootfs: true,
			Init: new(false), LogConfig: moby.LogConfig{Type: "none"}, Mounts: append(mounts, guestMount(guest, r.labels(), true)),
		},
	})
	if err != nil {
		return err
	}
	_, err = r.ContainerStart(ctx, name, client.ContainerStartOptions{})
	return err
}

var _ optional.PruneDetector = (*plan)(nil)

// Pruned implements ability.PruneDetector. A start names only what it has just made or found.
func (*plan) Pruned(err error) bool {
	return errdefs.IsNotFound(err) || errdefs.IsConflict(err) && strings.Contains(err.Error(), "marked for removal")
}

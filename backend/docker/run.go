package docker

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"sync"

	"github.com/containerd/errdefs"
	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/bridge"
	"paddock/internal/run/state"
)

// A run holds what its sandboxes share on the engine: a volume with the guest,
// and the containers that guard networks. Sweep removes them.
type run struct {
	*connection
	id      string
	holders holders

	guestTurn chan struct{}     // held by the caller that uses guests
	guests    map[string]string // the volume, by architecture

	mu         sync.Mutex
	gatehouses map[bool]*bridge.Client // by whether it has gateways
}

func (d *docker) run(c *connection, owner backend.Owner) (*run, error) {
	if r, ok := d.runs.Load(owner.Run); ok {
		return r.(*run), nil
	}
	if err := c.remember(owner); err != nil {
		return nil, err
	}
	own := *c
	own.dir = owner.Dir
	r, _ := d.runs.LoadOrStore(owner.Run, &run{
		connection: &own, id: owner.Run, gatehouses: map[bool]*bridge.Client{},
		guestTurn: make(chan struct{}, 1), guests: map[string]string{},
	})
	return r.(*run), nil
}

func (r *run) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, house := range r.gatehouses {
		house.Close()
	}
	r.Close()
}

func (r *run) labels() map[string]string { return map[string]string{runLabel: r.id} }

// fill makes a volume and puts files in it, through a container that is never
// started. It returns where the engine keeps the volume.
func (c *connection) fill(ctx context.Context, name string, labels map[string]string, img *imageInfo, write func(*tar.Writer) error) (string, error) {
	create, cancel := finishing(ctx)
	defer cancel()
	volume, err := c.VolumeCreate(create, client.VolumeCreateOptions{Name: name, Labels: labels})
	if err != nil {
		return "", err
	}
	carrier, err := c.ContainerCreate(create, client.ContainerCreateOptions{
		Name:       name + "-" + state.NewID(),
		Config:     &moby.Config{Image: img.id, Entrypoint: []string{"unused"}, Labels: labels},
		HostConfig: &moby.HostConfig{NetworkMode: "none", Mounts: []mount.Mount{guestMount(name, labels, false)}},
	})
	if err != nil {
		return "", err
	}
	content, w := io.Pipe()
	go func() {
		archive := tar.NewWriter(w)
		if err := write(archive); err != nil {
			w.CloseWithError(err)
			return
		}
		w.CloseWithError(archive.Close())
	}()
	_, err = c.CopyToContainer(ctx, carrier.ID, client.CopyToContainerOptions{DestinationPath: container.GuestFolder, Content: content})
	content.Close()
	removal, cancel := finishing(ctx)
	defer cancel()
	return volume.Volume.Mountpoint, errors.Join(err, c.removeContainer(removal, carrier.ID))
}

func put(w *tar.Writer, h tar.Header, content []byte) error {
	h.Size = int64(len(content))
	if err := w.WriteHeader(&h); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}

func (c *connection) fillWithGuest(ctx context.Context, name string, labels map[string]string, img *imageInfo) error {
	program, err := assets.Guest(img.arch)
	if err != nil {
		return err
	}
	// Unreadable, so that it is out of a debugger's reach from the start. An
	// emulator has to read it, though.
	mode := int64(0o111)
	if platform(c.info.Architecture).Architecture != img.arch {
		mode = 0o555
	}
	_, err = c.fill(ctx, name, labels, img, func(w *tar.Writer) error {
		link := tar.Header{Typeflag: tar.TypeSymlink, Name: path.Base(entrypointPath), Linkname: path.Base(container.GuestPath)}
		if err := w.WriteHeader(&link); err != nil {
			return err
		}
		return put(w, tar.Header{Name: path.Base(container.GuestPath), Mode: mode}, program)
	})
	return err
}

// filledLabel marks a guest volume that the run has filled. The engine makes an empty
// volume without it when a container names one that has been pruned.
const filledLabel = "paddock.filled"

// guestVolume returns the run's volume with the guest for an image. It makes another if that has been removed.
func (r *run) guestVolume(ctx context.Context, img *imageInfo) (string, error) {
	select {
	case r.guestTurn <- struct{}{}:
		defer func() { <-r.guestTurn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	name := "paddock-" + r.id + "-guest-" + img.arch
	if last, made := r.guests[img.arch]; made {
		found, err := r.VolumeInspect(ctx, last, client.VolumeInspectOptions{})
		if err == nil && found.Volume.Labels[filledLabel] != "" {
			return last, nil
		} else if err != nil && !errdefs.IsNotFound(err) {
			return "", err
		}
		name += "-" + state.NewID()[:4]
	}
	labels := r.labels()
	labels[filledLabel] = "true"
	if err := r.fillWithGuest(ctx, name, labels, img); err != nil {
		return "", err
	}
	r.guests[img.arch] = name
	return name, nil
}

// guestMount has labels, since the engine makes the volume anew if a sweep has removed it.
func guestMount(volume string, labels map[string]string, readOnly bool) mount.Mount {
	return mount.Mount{
		Type: mount.TypeVolume, Source: volume, Target: container.GuestFolder, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: labels},
	}
}

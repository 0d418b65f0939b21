package docker

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"
	"sync"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/assets"
	"paddock/internal/container"
	"paddock/internal/gatehouse"
	"paddock/internal/once"
	"paddock/internal/state"
)

// A run holds what its sandboxes share on the engine: a volume with the guest,
// and the containers that guard networks. Sweep removes them.
type run struct {
	*connection
	id     string
	guests once.Map[string] // the volume, by architecture

	mu         sync.Mutex
	gatehouses map[bool]*gatehouse.Client // by whether it has gateways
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
	r, _ := d.runs.LoadOrStore(owner.Run, &run{connection: &own, id: owner.Run, gatehouses: map[bool]*gatehouse.Client{}})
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

func (r *run) guestVolume(ctx context.Context, img *imageInfo) (string, error) {
	return r.guests.Get(ctx, img.arch, func() (string, error) {
		name := "paddock-" + r.id + "-guest-" + img.arch
		return name, r.fillWithGuest(ctx, name, r.labels(), img)
	})
}

// guestMount has labels, since the engine makes the volume anew if a sweep has removed it.
func guestMount(volume string, labels map[string]string, readOnly bool) mount.Mount {
	return mount.Mount{
		Type: mount.TypeVolume, Source: volume, Target: container.GuestFolder, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: labels},
	}
}

func isGVisor(runtime string) bool {
	return strings.Contains(runtime, "runsc") || strings.Contains(runtime, "gvisor")
}

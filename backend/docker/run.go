package docker

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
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
	"paddock/internal/once"
	"paddock/internal/state"
)

// A run holds what its sandboxes share on the engine: a volume with the guest,
// and the container that walls off closed networks. Sweep removes both.
type run struct {
	*connection
	id     string
	guests once.Map[string] // the volume, by architecture

	mu   sync.Mutex
	wall io.ReadWriteCloser
}

func (d *docker) run(c *connection, owner backend.Owner) (*run, error) {
	if r, ok := d.runs.Load(owner.Run); ok {
		return r.(*run), nil
	}
	if err := c.remember(owner); err != nil {
		return nil, err
	}
	r, _ := d.runs.LoadOrStore(owner.Run, &run{connection: c, id: owner.Run})
	return r.(*run), nil
}

func (r *run) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wall != nil {
		r.wall.Close()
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
		Config: &moby.Config{Image: img.id, Entrypoint: []string{"unused"}, Labels: labels},
		HostConfig: &moby.HostConfig{NetworkMode: "none", Mounts: []mount.Mount{
			{Type: mount.TypeVolume, Source: name, Target: container.GuestFolder, VolumeOptions: &mount.VolumeOptions{NoCopy: true}},
		}},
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

func guestMount(volume string) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: volume, Target: container.GuestFolder, ReadOnly: true, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}
}

// wallOff cuts a bridge off from the engine's host.
func (r *run) wallOff(ctx context.Context, bridge string, img *imageInfo) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A second try gets a new container, as after the engine has restarted.
	for retried := r.wall == nil; ; retried = true {
		if r.wall == nil {
			if err := r.startWall(ctx, img); err != nil {
				return fmt.Errorf("starting the container that closes networks: %w", err)
			}
		}
		wall := r.wall
		limited, cancel := finishing(ctx)
		stop := context.AfterFunc(limited, func() { wall.Close() })
		_, _ = io.WriteString(wall, bridge+"\n")
		answer, err := bufio.NewReader(wall).ReadString('\n')
		stop()
		cancel()
		if answer == "\n" {
			return nil
		} else if err == nil {
			return fmt.Errorf("the engine's kernel cannot filter the bridge (%s); load its sch_ingress and cls_bpf modules, or use network_mode: none", strings.TrimSpace(answer))
		}
		wall.Close()
		if r.wall = nil; retried {
			return fmt.Errorf("the container that closes networks ended: %w", err)
		}
	}
}

// startWall borrows a box's image as a root, but runs nothing from it. The
// container ends and removes itself when our connection to it does.
func (r *run) startWall(ctx context.Context, img *imageInfo) error {
	volume, err := r.guestVolume(ctx, img)
	if err != nil {
		return err
	}
	ctx, cancel := finishing(ctx)
	defer cancel()
	host := &moby.HostConfig{
		NetworkMode: "host", UsernsMode: "host", CapDrop: []string{"ALL"}, CapAdd: []string{"NET_ADMIN"}, SecurityOpt: []string{"no-new-privileges"},
		ReadonlyRootfs: true, AutoRemove: true, Init: new(false), Mounts: []mount.Mount{guestMount(volume)}, LogConfig: moby.LogConfig{Type: "none"},
	}
	if isGVisor(r.info.DefaultRuntime) {
		host.Runtime = "runc" // it must talk to the host's own kernel
	}
	created, err := r.ContainerCreate(ctx, client.ContainerCreateOptions{
		Name: "paddock-" + r.id + "-wall-" + state.NewID()[:4], HostConfig: host,
		Config: &moby.Config{
			Image: img.id, Entrypoint: []string{container.GuestPath, "wall"}, User: "0:0", WorkingDir: "/", Labels: r.labels(),
			OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, Healthcheck: noHealthCheck,
		},
	})
	if err != nil {
		return err
	}
	attached, err := hijack(ctx, func() (client.HijackedResponse, error) {
		attached, err := r.ContainerAttach(ctx, created.ID, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true})
		return attached.HijackedResponse, err
	})
	if err != nil {
		return err
	}
	if _, err := r.ContainerStart(ctx, created.ID, client.ContainerStartOptions{}); err != nil {
		attached.Close()
		return err
	}
	r.wall = attached
	return nil
}

func isGVisor(runtime string) bool {
	return strings.Contains(runtime, "runsc") || strings.Contains(runtime, "gvisor")
}

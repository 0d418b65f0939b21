package docker

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"slices"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
	"paddock/internal/run/state"
	"paddock/spec"
)

// createVolume creates the sandbox's copy of one of the spec's named volumes.
func (s *sandbox) createVolume(ctx context.Context, name string) error {
	s.recordVolume(s.name(name))
	ctx, cancel := withoutCancel(ctx)
	defer cancel()
	_, err := s.VolumeCreate(ctx, client.VolumeCreateOptions{Name: s.name(name), Labels: s.labels()})
	return err
}

// fillVolume creates a volume unless it exists, and copies files into it through a
// container of img that is never started. It returns the volume's path on the engine's host.
func (c *connection) fillVolume(
	ctx context.Context, name string, labels map[string]string, img *imageInfo, write func(*tar.Writer) error,
) (string, error) {
	createCtx, cancel := withoutCancel(ctx)
	defer cancel()
	volume, err := c.VolumeCreate(createCtx, client.VolumeCreateOptions{Name: name, Labels: labels})
	if err != nil {
		return "", err
	}
	temporary, err := c.ContainerCreate(createCtx, client.ContainerCreateOptions{
		Name:       name + "-" + state.NewID(),
		Config:     &moby.Config{Image: img.id, Entrypoint: []string{"unused"}, Labels: labels},
		HostConfig: &moby.HostConfig{NetworkMode: "none", Mounts: []mount.Mount{guestMount(name, labels, false)}},
	})
	if err != nil {
		return "", err
	}

	content := tarStream(write)
	options := client.CopyToContainerOptions{DestinationPath: container.GuestDir, Content: content}
	_, copyErr := c.CopyToContainer(ctx, temporary.ID, options)
	content.Close()

	removeCtx, cancel := withoutCancel(ctx)
	defer cancel()
	removeErr := c.removeContainer(removeCtx, temporary.ID)
	return volume.Volume.Mountpoint, errors.Join(copyErr, removeErr)
}

// tarStream returns the archive that write produces. Closing it stops write.
func tarStream(write func(*tar.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		archive := tar.NewWriter(w)
		err := write(archive)
		if err == nil {
			err = archive.Close()
		}
		w.CloseWithError(err)
	}()
	return r
}

// writeTarFile adds a regular file to an archive.
func writeTarFile(w *tar.Writer, header tar.Header, content []byte) error {
	header.Size = int64(len(content))
	if err := w.WriteHeader(&header); err != nil {
		return err
	}
	_, err := w.Write(content)
	return err
}

// createGuestVolume creates a volume that holds the guest for the architecture of img.
func (c *connection) createGuestVolume(ctx context.Context, name string, labels map[string]string, img *imageInfo) error {
	program, err := assets.Guest(img.arch)
	if err != nil {
		return err
	}
	// A program that its user cannot read is out of a debugger's reach from the start. An emulator has to read it, though.
	mode := int64(0o111)
	if platform(c.info.Architecture).Architecture != img.arch {
		mode = 0o555
	}
	_, err = c.fillVolume(ctx, name, labels, img, func(w *tar.Writer) error {
		link := tar.Header{Typeflag: tar.TypeSymlink, Name: path.Base(entrypointPath), Linkname: path.Base(container.GuestPath)}
		if err := w.WriteHeader(&link); err != nil {
			return err
		}
		return writeTarFile(w, tar.Header{Name: path.Base(container.GuestPath), Mode: mode}, program)
	})
	return err
}

// filledLabel marks a guest volume that the run has filled. When a container names a
// volume that has been pruned, the engine creates an empty one, which lacks this label.
const filledLabel = "paddock.filled"

// guestVolume returns the run's guest volume for an image. It creates another if that one has been removed.
func (r *run) guestVolume(ctx context.Context, img *imageInfo) (string, error) {
	select {
	case r.guestLock <- struct{}{}:
		defer func() { <-r.guestLock }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	name := "paddock-" + r.id + "-guest-" + img.arch
	if previous, ok := r.guestVolumes[img.arch]; ok {
		found, err := r.VolumeInspect(ctx, previous, client.VolumeInspectOptions{})
		if ignoreNotFound(err) != nil {
			return "", err
		}
		if err == nil && found.Volume.Labels[filledLabel] != "" {
			return previous, nil
		}
		name += "-" + state.NewID()[:4]
	}
	labels := r.labels()
	labels[filledLabel] = "true"
	if err := r.createGuestVolume(ctx, name, labels, img); err != nil {
		return "", err
	}
	r.guestVolumes[img.arch] = name
	return name, nil
}

// guestVolume returns the guest volume for a box. That is the run's, unless the
// box could make it writable and so change the guest of other samples.
func (s *sandbox) guestVolume(ctx context.Context, b *spec.Box) (string, error) {
	img := s.images[b.Name]
	if !mayBypassReadOnly(&b.Security) {
		return s.run.guestVolume(ctx, img)
	}
	name := "paddock-guest-" + s.id + "-" + b.Name
	s.recordVolume(name)
	return name, s.createGuestVolume(ctx, name, s.labels(), img)
}

// mayBypassReadOnly reports whether a box with these rights might be able to write to a read-only mount.
func mayBypassReadOnly(security *spec.Security) bool {
	return security.Privileged || len(security.Options) > 0 || slices.ContainsFunc(security.CapAdd, func(name string) bool {
		return name == "ALL" || name == "SYS_ADMIN" || name == "DAC_READ_SEARCH"
	})
}

// guestMount mounts a volume where boxes find the guest. The mount carries
// labels, since the engine creates the volume again if a sweep has removed it.
func guestMount(volume string, labels map[string]string, readOnly bool) mount.Mount {
	return mount.Mount{
		Type:          mount.TypeVolume,
		Source:        volume,
		Target:        container.GuestDir,
		ReadOnly:      readOnly,
		VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: labels},
	}
}

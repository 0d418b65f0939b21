package docker

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

// The engine starts a stopped container again only with the same command. So the main command
// runs through the guest's entrypoint, which idles instead once the container's marker is in
// the guest's volume. A box cannot write there.

// entrypointPath is a link to the guest program.
const entrypointPath = container.GuestFolder + "/" + wire.EntrypointName

// A blueprint is what a container was made from.
type blueprint struct {
	sandbox     *sandbox
	spec        *spec.Box
	guestVolume string
	marker      string
}

// newMarker returns a name that is unique in a run. Docker's init shows it among its arguments,
// so it is in capitals, which patterns for "pkill -f" seldom are.
func newMarker() string { return "." + rand.Text() }

// Halt implements ability.Reviver.
func (b *box) Halt(ctx context.Context) error {
	b.halted.Store(true)
	// Unlike a kill, a stop also ends a container that is waiting to be restarted.
	_, err := b.ContainerStop(ctx, b.id, client.ContainerStopOptions{Signal: "KILL", Timeout: new(0)})
	if errdefs.IsNotFound(err) {
		return nil // Wait reports that
	}
	return err
}

// startDamage is what an engine says when the files of a container that has run keep it from starting again.
var startDamage = slices.Concat(damage, []string{
	"not a directory", "is a directory", "too many links", "too many levels", "permission denied",
})

// Revive implements ability.Reviver.
func (b *box) Revive(ctx context.Context) (backend.Box, error) {
	s, from := b.from.sandbox, b.from.spec
	// gVisor keeps a container's changes in an overlay of its own, which ends with it.
	if s.underGVisor(from) || slices.ContainsFunc(from.Mounts, holdsWorkInMemory) {
		return nil, optional.ErrFilesLost
	}
	if b.obstructed(ctx) {
		return nil, backend.ErrObstructed
	}
	_, err := s.fill(ctx, b.from.guestVolume, s.run.labels(), s.images[from.Name], func(w *tar.Writer) error {
		return put(w, tar.Header{Name: b.from.marker, Mode: 0o444}, nil)
	})
	if err != nil {
		return nil, err
	}
	if err := b.ExemptTasks(ctx, container.GuestRoom); err != nil {
		return nil, err
	}
	revived, err := s.startContainer(ctx, b.id, b.from)
	if err != nil {
		if slices.ContainsFunc(startDamage, func(text string) bool { return strings.Contains(err.Error(), text) }) {
			return nil, backend.ErrObstructed
		}
		return nil, err
	}
	revived.config.Idle = true
	revived.entered.Store(true)
	return revived, nil
}

// holdsWorkInMemory reports whether m is a tmpfs that may hold the agent's answer.
// The usual folders for a system's run-time state do not.
func holdsWorkInMemory(m spec.Mount) bool {
	runtimeState := []string{"/run", "/run/lock", "/var/run", "/var/lock", "/dev/shm"}
	return m.Kind == spec.MountTmpfs && !m.ReadOnly && !slices.Contains(runtimeState, path.Clean(m.Target))
}

// Frozen implements ability.FreezeDetector.
func (b *box) Frozen(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, outage)
	defer cancel()
	found, err := b.ContainerInspect(ctx, b.id, client.ContainerInspectOptions{})
	return err == nil && found.Container.State.Paused
}

//go:build linux

package embedded

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/guest/passwd"
	"paddock/internal/run/state"
	"paddock/spec"
)

// writeBundle writes the OCI bundle, which is all that gVisor needs, into the box's directory.
func (s *sandbox) writeBundle(b *box) error {
	image := &b.image.Config
	main := container.MainCommand(b.spec, image.Entrypoint, image.Cmd)
	b.config = backend.Config{
		Env:     container.Environment(b.spec, image.Env, b.hostname),
		WorkDir: filepath.Join("/", cmp.Or(b.spec.WorkDir, image.WorkingDir)),
		Idle:    len(main) == 0,
	}
	if h := image.Healthcheck; h != nil {
		b.config.Health = &spec.Health{Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
		b.config.Health.SetTest(h.Test)
	}
	if err := os.MkdirAll(filepath.Join(b.dir, rootDir), 0o700); err != nil {
		return err
	}
	if err := s.writeUpper(b); err != nil {
		return err
	}
	annotations, err := s.annotations(b)
	if err != nil {
		return err
	}
	config, err := json.Marshal(b.runtimeSpec(main, annotations))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.dir, "config.json"), config, 0o600)
}

// createCgroup creates the control group of the kernel that the box boots. It records the group first, so that Sweep can find it.
func (b *box) createCgroup() error {
	if err := state.RecordDir(b.dir).WriteJSON(cgroupFile, b.kernel.group); err != nil {
		return err
	}
	return b.kernel.group.Create(b.kernel.hostLimits())
}

// writeUpper writes the first content of the box's writable layer. It also resolves
// the box's user and mounts, since those too need the image open.
func (s *sandbox) writeUpper(b *box) error {
	origin := &s.spec.Origin
	root, err := os.Open(b.image.Root)
	if err != nil {
		return err
	}
	defer root.Close()
	u, err := newUpper(root)
	if err != nil {
		return err
	}
	name := cmp.Or(b.spec.User, b.image.Config.User)
	user, err := passwd.Resolve(name, b.spec.Groups, u.readAccountFile("etc/passwd"), u.readAccountFile("etc/group"))
	if err != nil {
		return origin.Refuse(origin.Problem(b.spec.Key("user"), "%v; name one that the image has, or give a number", err))
	}
	b.user = backend.User{UID: user.UID, GID: user.GID, Groups: user.Groups}
	b.home = user.Home
	if _, err := u.addDir(b.config.WorkDir); err != nil {
		return origin.Refuse(origin.Problem(b.spec.Key("working_dir"), "%v", err))
	}
	if err := s.resolveMounts(b, u); err != nil {
		return err
	}
	for path, capabilities := range b.image.Capabilities {
		if err := u.addWithCapabilities(path, capabilities); err != nil {
			return err
		}
	}
	for _, f := range slices.Concat(b.nameFiles, b.spec.Files) {
		if err := u.addFile(f); err != nil {
			return err
		}
	}
	return u.save(filepath.Join(b.dir, upperFile))
}

//go:build linux

package embedded

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/guest/passwd"
	"paddock/spec"
)

// prepare writes all that gVisor needs into the box's folder.
func (b *box) prepare(s *sandbox) error {
	c := &b.image.Config
	main := container.MainCommand(b.spec, c.Entrypoint, c.Cmd)
	b.config = backend.Config{
		Env: container.Environment(b.spec, c.Env, b.hostname), WorkDir: filepath.Join("/", cmp.Or(b.spec.WorkDir, c.WorkingDir)),
		Idle: len(main) == 0,
	}
	if h := c.Healthcheck; h != nil {
		b.config.Health = &spec.Health{Interval: h.Interval, Timeout: h.Timeout, StartPeriod: h.StartPeriod, Retries: h.Retries}
		b.config.Health.SetTest(h.Test)
	}
	if err := os.MkdirAll(filepath.Join(b.dir, rootFolder), 0o700); err != nil {
		return err
	}
	if err := b.writeUpper(s); err != nil {
		return err
	}
	annotations, err := s.annotations(b)
	if err != nil {
		return err
	}
	return b.writeJSON("config.json", b.runtimeSpec(main, annotations))
}

// createGroup makes the control group of the kernel that the box boots.
func (b *box) createGroup() error {
	if err := b.writeJSON(cgroupFile, b.kernel.group); err != nil {
		return err
	}
	return b.kernel.group.Create(b.kernel.hostLimits())
}

func (b *box) writeJSON(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.dir, name), data, 0o600)
}

// writeUpper also resolves the box's user and mounts, since all need the image open.
func (b *box) writeUpper(s *sandbox) error {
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
	user, err := passwd.Resolve(cmp.Or(b.spec.User, b.image.Config.User), b.spec.Groups, u.read("etc/passwd"), u.read("etc/group"))
	if err != nil {
		return origin.Refuse(origin.Problem(b.spec.Key("user"), "%v; name one that the image has, or give a number", err))
	}
	b.user, b.home = backend.User{UID: user.UID, GID: user.GID, Groups: user.Groups}, user.Home
	if _, err := u.folder(b.config.WorkDir); err != nil {
		return origin.Refuse(origin.Problem(b.spec.Key("working_dir"), "%v", err))
	}
	if err := s.resolveMounts(b, u); err != nil {
		return err
	}
	for path, capabilities := range b.image.Capabilities {
		if err := u.capable(path, capabilities); err != nil {
			return err
		}
	}
	for _, f := range append(b.nameFiles, b.spec.Files...) {
		if err := u.file(f); err != nil {
			return err
		}
	}
	return u.save(filepath.Join(b.dir, upperFile))
}

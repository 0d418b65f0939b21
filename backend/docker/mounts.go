package docker

import (
	"slices"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client/pkg/versions"

	"paddock/internal/backendkit/container"
	"paddock/spec"
)

// addMounts translates a box's files and mounts. It creates the source of a writable bind mount if that is missing.
func (s *sandbox) addMounts(host *moby.HostConfig, b *spec.Box) error {
	for i, f := range b.Files {
		host.Mounts = append(host.Mounts, s.copyMount(fileCopyName(b, i), f.Path))
	}
	for i, m := range b.Mounts {
		translated := mount.Mount{Type: mount.Type(m.Kind), Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly}
		switch {
		case s.isCopied(m):
			translated = s.copyMount(mountCopyName(b, i), m.Target)
		case m.Kind == spec.MountTmpfs:
			host.Tmpfs[m.Target] = tmpfsOptions(m)
			continue
		case m.Kind == spec.MountVolume:
			translated.VolumeOptions = &mount.VolumeOptions{NoCopy: m.NoCopy, Labels: s.labels()}
			if m.Source != "" {
				translated.Source = s.name(m.Source)
			}
		case m.ReadOnly:
			// Before API 1.44, mounts below a read-only one stay writable, so they are left out.
			// From that version on, the engine can be told to make them read-only or else fail.
			recursive := !versions.LessThan(s.ClientVersion(), "1.44") && s.runtime(b) == "runc"
			translated.BindOptions = &mount.BindOptions{NonRecursive: !recursive, ReadOnlyForceRecursive: recursive}
		default:
			if err := container.CreateBindSource(m.Source); err != nil {
				return err
			}
		}
		host.Mounts = append(host.Mounts, translated)
	}
	return nil
}

func tmpfsOptions(m spec.Mount) string {
	options := slices.Clone(m.Options)
	if m.ReadOnly {
		options = append(options, "ro")
	}
	return strings.Join(options, ",")
}

package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client/pkg/versions"

	"paddock/internal/backendkit/container"
	"paddock/internal/run/state"
	"paddock/spec"
)

func fileCopy(b *spec.Box, i int) string  { return fmt.Sprintf("%s-file-%d", b.Name, i) }
func mountCopy(b *spec.Box, i int) string { return fmt.Sprintf("%s-mount-%d", b.Name, i) }

func (s *sandbox) copied(m spec.Mount) bool { return m.Kind == spec.MountBind && !s.endpoint.Local() }

// copyFiles puts secrets, configs and, for a remote engine, bind mounts in one
// volume. Each box then mounts only its own parts of it, read-only.
func (s *sandbox) copyFiles(ctx context.Context) (err error) {
	if !slices.ContainsFunc(s.spec.Boxes, func(b spec.Box) bool { return len(b.Files) > 0 || slices.ContainsFunc(b.Mounts, s.copied) }) {
		return nil
	}
	name := "paddock-files-" + s.id
	s.volumes = append(s.volumes, name)
	s.copies, err = s.fill(ctx, name, s.labels(), s.images[s.spec.Boxes[0].Name], func(w *tar.Writer) error {
		for _, b := range s.spec.Boxes {
			for i, f := range b.Files {
				if err := put(w, tar.Header{Name: fileCopy(&b, i), Mode: int64(f.Mode), Uid: f.UID, Gid: f.GID}, f.Content); err != nil {
					return err
				}
			}
			for i, m := range b.Mounts {
				if !s.copied(m) {
					continue
				} else if err := putTree(w, mountCopy(&b, i), m.Source); err != nil {
					return fmt.Errorf("copying %s to the engine: %w", m.Source, err)
				}
			}
		}
		return nil
	})
	if err != nil || !s.readsCopiesLater() {
		return err
	}
	keeper := s.name("files-" + state.NewID()[:4])
	s.containers = append(s.containers, keeper)
	return s.run.startIdle(ctx, keeper, s.labels(), s.images[s.spec.Boxes[0].Name], mount.Mount{
		Type: mount.TypeVolume, Source: name, Target: "/.paddock-files", ReadOnly: true, VolumeOptions: &mount.VolumeOptions{NoCopy: true},
	})
}

// readsCopiesLater reports whether the sandbox would suffer if the volume of copies were pruned,
// as it can be, since boxes mount its files by path. A copied folder would become empty, and a
// box that waits for another would find no file. A file that is already mounted stays readable.
func (s *sandbox) readsCopiesLater() bool {
	return slices.ContainsFunc(s.spec.Boxes, func(b spec.Box) bool {
		return slices.ContainsFunc(b.Mounts, s.copied) || len(b.Files) > 0 && len(b.DependsOn) > 0
	})
}

// putTree keeps owners and modes, as a real mount would show them.
func putTree(w *tar.Writer, name, source string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	return filepath.Walk(source, func(file string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		} else if info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			return fmt.Errorf("%s is a socket, pipe or device", file)
		}
		target, _ := os.Readlink(file)
		h, err := tar.FileInfoHeader(info, target)
		if err != nil {
			return err
		}
		h.Name = name + filepath.ToSlash(strings.TrimPrefix(file, source))
		if err := w.WriteHeader(h); err != nil || !info.Mode().IsRegular() {
			return err
		}
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		_, err = io.Copy(w, f)
		return err
	})
}

func (s *sandbox) addMounts(host *moby.HostConfig, b *spec.Box) error {
	copyAt := func(name, target string) {
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: path.Join(s.copies, name), Target: target, ReadOnly: true})
	}
	for i, f := range b.Files {
		copyAt(fileCopy(b, i), f.Path)
	}
	for i, m := range b.Mounts {
		made := mount.Mount{Type: mount.Type(m.Kind), Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly}
		switch {
		case s.copied(m):
			copyAt(mountCopy(b, i), m.Target)
			continue
		case m.Kind == spec.MountTmpfs:
			options := m.Options
			if m.ReadOnly {
				options = append(slices.Clone(options), "ro")
			}
			host.Tmpfs[m.Target] = strings.Join(options, ",")
			continue
		case m.Kind == spec.MountVolume:
			if made.VolumeOptions = (&mount.VolumeOptions{NoCopy: m.NoCopy, Labels: s.labels()}); m.Source != "" {
				made.Source = s.name(m.Source)
			}
		case m.ReadOnly:
			// Until API 1.44, mounts below a read-only one stay writable. From
			// then on the engine can be made to refuse that.
			recursive := !versions.LessThan(s.ClientVersion(), "1.44") && cmp.Or(b.Security.Runtime, s.info.DefaultRuntime) == "runc"
			made.BindOptions = &mount.BindOptions{NonRecursive: !recursive, ReadOnlyForceRecursive: recursive}
		default:
			if err := container.MakeSource(m.Source); err != nil {
				return err
			}
		}
		host.Mounts = append(host.Mounts, made)
	}
	return nil
}

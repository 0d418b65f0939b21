//go:build linux

package embedded

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	reader "github.com/erofs/go-erofs"

	"paddock/internal/container"
	"paddock/spec"
)

// volumesFolder cannot be a box's name.
const volumesFolder = ".volumes"

// onHost reports whether a mount needs a folder on the host. A volume that is
// one box's alone can instead stay on that box's root, where it has any owner
// and is under the disk limit.
func onHost(s *spec.Spec, b *spec.Box, m spec.Mount) bool {
	if m.Kind != spec.MountVolume {
		return m.Kind == spec.MountBind
	}
	uses := 0
	for _, other := range s.Boxes {
		for _, used := range other.Mounts {
			if used.Kind == spec.MountVolume && used.Source == m.Source && m.Source != "" {
				uses++
			}
		}
	}
	below := slices.ContainsFunc(b.Mounts, func(other spec.Mount) bool {
		return strings.HasPrefix(m.Target, path.Clean(other.Target)+"/")
	})
	return uses > 1 || below || m.ReadOnly || m.NoCopy || b.ReadOnly
}

// resolveMounts turns the box's mounts into tmpfs and bind mounts. A new volume
// starts with what the image has at its target, as under Docker.
func (s *sandbox) resolveMounts(b *box, u *upper) error {
	for i, m := range b.spec.Mounts {
		var err error
		switch {
		case m.Kind == spec.MountBind && !m.ReadOnly:
			err = container.MakeSource(m.Source)
		case m.Kind != spec.MountVolume:
		case !onHost(s.spec, b.spec, m):
			if _, err := u.folder(m.Target); err != nil {
				return err
			}
			continue
		case rootless() && b.user.UID != 0 && !m.ReadOnly:
			return s.spec.Origin.Refuse(s.spec.Origin.Problem(b.spec.Key("volumes"),
				"without root on the host, only a box's root can write to a shared volume; set user: root, or use the docker backend"))
		default:
			if m.Source == "" {
				m.Source = fmt.Sprintf(".%s-%d", b.spec.Name, i)
			}
			m.Kind, m.Source = spec.MountBind, filepath.Join(s.dir, volumesFolder, m.Source)
			err = s.createVolume(m, u)
		}
		if err != nil {
			return fmt.Errorf("preparing the mount at %s: %w", m.Target, err)
		}
		b.resolved = append(b.resolved, m)
	}
	return nil
}

// createVolume fills a volume only when it makes it, so never one that a box has touched.
func (s *sandbox) createVolume(m spec.Mount, u *upper) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Lstat(m.Source); err == nil {
		return nil
	}
	if err := errors.Join(os.MkdirAll(m.Source, 0o700), os.Chmod(m.Source, 0o755)); err != nil || m.NoCopy {
		return err
	}
	top, err := u.folder(m.Target)
	if _, absent := fs.Stat(u.image, top); err != nil || absent != nil {
		return err
	}
	root, err := os.OpenRoot(m.Source)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(u.image, top, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return copyOut(u.image, name, root, "."+strings.TrimPrefix(name, top))
	})
}

func copyOut(image fs.FS, name string, root *os.Root, to string) error {
	info, err := fs.Lstat(image, name)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		err = root.MkdirAll(to, 0o700)
	case fs.ModeSymlink:
		target, err := fs.ReadLink(image, name)
		return errors.Join(err, root.Symlink(target, to))
	case 0:
		err = copyFile(image, name, root, to)
	default:
		return nil
	}
	stat := info.Sys().(*reader.Stat)
	mode := stat.Mode & (fs.ModePerm | fs.ModeSticky)
	if !rootless() {
		err = errors.Join(err, root.Lchown(to, int(stat.UID), int(stat.GID)))
	} else if info.IsDir() {
		mode |= 0o700
	}
	return errors.Join(err, root.Chmod(to, mode))
}

func copyFile(image fs.FS, name string, root *os.Root, to string) error {
	in, err := image.Open(name)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := root.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// removeAll also removes folders that a box has made unreadable. No box may be running.
func removeAll(dir string) error {
	if err := os.RemoveAll(dir); !errors.Is(err, syscall.EACCES) {
		return err
	}
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

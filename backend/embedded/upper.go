//go:build linux

package embedded

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	reader "github.com/erofs/go-erofs"

	"paddock/internal/guest/passwd"
	"paddock/internal/image/erofs"
	"paddock/spec"
)

// An upper is the first content of a box's writable layer, as the tar archive
// that gVisor takes. A folder in it hides the owner and mode of the image's
// folder, so it repeats them.
type upper struct {
	image   fs.FS
	entries map[string]upperEntry
}

type upperEntry struct {
	header  tar.Header
	content []byte
}

func newUpper(image io.ReaderAt) (*upper, error) {
	root, err := reader.Open(image)
	if err != nil {
		return nil, fmt.Errorf("the cached image is damaged; remove it with \"paddock image rm\": %w", err)
	}
	u := &upper{image: root, entries: map[string]upperEntry{}}
	u.entries["./"] = upperEntry{header: u.describe(".", tar.TypeDir)}
	return u, nil
}

// read returns one of the image's account files, or nothing.
func (u *upper) read(name string) []byte {
	if info, err := fs.Stat(u.image, name); err != nil || !info.Mode().IsRegular() || info.Size() > passwd.MaxFileSize {
		return nil
	}
	data, _ := fs.ReadFile(u.image, name)
	return data
}

// describe returns the header of name in the image, or of a new folder.
func (u *upper) describe(name string, kind byte) tar.Header {
	h := tar.Header{Typeflag: kind, Mode: 0o755, ModTime: time.Now()}
	if info, err := fs.Lstat(u.image, name); err == nil {
		stat := info.Sys().(*reader.Stat)
		h.Mode, h.Uid, h.Gid, h.ModTime = int64(info.Mode().Perm()), int(stat.UID), int(stat.GID), info.ModTime()
		for flag, bit := range map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000} {
			if stat.Mode&flag != 0 {
				h.Mode |= bit
			}
		}
	}
	return h
}

// folder adds the folder at p and those above it, following the image's links,
// and returns its real path without the leading slash.
func (u *upper) folder(p string) (string, error) {
	dir, parts := ".", strings.Split(p, "/")
	for followed := 0; len(parts) > 0; {
		next := path.Join(".", path.Join("/", dir, parts[0]))
		parts = parts[1:]
		info, err := fs.Lstat(u.image, next)
		switch {
		case err == nil && info.Mode()&fs.ModeSymlink != 0 && followed < 40:
			target, err := fs.ReadLink(u.image, next)
			if err != nil {
				return "", err
			}
			followed++
			if parts = append(strings.Split(target, "/"), parts...); path.IsAbs(target) {
				dir = "."
			}
		case err == nil && !info.IsDir():
			return "", fmt.Errorf("/%s in the image is not a folder", next)
		default:
			if dir = next; dir != "." {
				u.entries["./"+dir+"/"] = upperEntry{header: u.describe(dir, tar.TypeDir)}
			}
		}
	}
	return dir, nil
}

func (u *upper) put(p string, entry upperEntry) error {
	dir, err := u.folder(path.Dir(p))
	u.entries["./"+path.Join(dir, path.Base(p))] = entry
	return err
}

func (u *upper) file(f spec.File) error {
	return u.put(f.Path, upperEntry{tar.Header{Typeflag: tar.TypeReg, Mode: int64(f.Mode), Uid: f.UID, Gid: f.GID, ModTime: time.Now()}, f.Content})
}

// capable copies a program from the image to give it its file capabilities,
// which is how most images let any user run ping.
func (u *upper) capable(p string, capabilities []byte) error {
	content, err := fs.ReadFile(u.image, p[1:])
	if err != nil {
		return err
	}
	h := u.describe(p[1:], tar.TypeReg)
	h.PAXRecords = map[string]string{erofs.CapabilityRecord: string(capabilities)}
	return u.put(p, upperEntry{h, content})
}

func (u *upper) save(file string) error {
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w := tar.NewWriter(out)
	for _, name := range slices.Sorted(maps.Keys(u.entries)) {
		entry := u.entries[name]
		entry.header.Name, entry.header.Size = name, int64(len(entry.content))
		if err = w.WriteHeader(&entry.header); err == nil {
			_, err = w.Write(entry.content)
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, w.Close(), out.Close())
}

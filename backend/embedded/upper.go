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
// that gVisor takes. A directory in it hides the owner and mode of the image's
// directory, so it repeats them.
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
	u.entries["./"] = upperEntry{header: u.header(".", tar.TypeDir)}
	return u, nil
}

// readAccountFile returns one of the image's account files, or nothing if that is missing, special or too large.
func (u *upper) readAccountFile(name string) []byte {
	if info, err := fs.Stat(u.image, name); err != nil || !info.Mode().IsRegular() || info.Size() > passwd.MaxFileSize {
		return nil
	}
	data, _ := fs.ReadFile(u.image, name)
	return data
}

// header returns the header of name in the image, or of a new directory.
func (u *upper) header(name string, kind byte) tar.Header {
	info, err := fs.Lstat(u.image, name)
	if err != nil {
		return tar.Header{Typeflag: kind, Mode: 0o755, ModTime: time.Now()}
	}
	stat := info.Sys().(*reader.Stat)
	h := tar.Header{Typeflag: kind, Mode: int64(info.Mode().Perm()), Uid: int(stat.UID), Gid: int(stat.GID), ModTime: info.ModTime()}
	for flag, bit := range specialModeBits {
		if stat.Mode&flag != 0 {
			h.Mode |= bit
		}
	}
	return h
}

var specialModeBits = map[fs.FileMode]int64{fs.ModeSetuid: 0o4000, fs.ModeSetgid: 0o2000, fs.ModeSticky: 0o1000}

// maxSymlinks is how many symbolic links Linux follows in one path.
const maxSymlinks = 40

// addDir adds the directory at p and those above it, following the image's links,
// and returns its real path without the leading slash.
func (u *upper) addDir(p string) (string, error) {
	dir := "."
	remaining := strings.Split(p, "/")
	followed := 0
	for len(remaining) > 0 {
		// Joining to "/" first keeps ".." from leading above the root.
		next := path.Join(".", path.Join("/", dir, remaining[0]))
		remaining = remaining[1:]
		info, err := fs.Lstat(u.image, next)
		switch {
		case err == nil && info.Mode()&fs.ModeSymlink != 0 && followed < maxSymlinks:
			target, err := fs.ReadLink(u.image, next)
			if err != nil {
				return "", err
			}
			followed++
			remaining = append(strings.Split(target, "/"), remaining...)
			if path.IsAbs(target) {
				dir = "."
			}
		case err == nil && !info.IsDir():
			return "", fmt.Errorf("/%s in the image is not a folder", next)
		default:
			dir = next
			if dir != "." {
				u.entries["./"+dir+"/"] = upperEntry{header: u.header(dir, tar.TypeDir)}
			}
		}
	}
	return dir, nil
}

func (u *upper) add(p string, entry upperEntry) error {
	dir, err := u.addDir(path.Dir(p))
	if err != nil {
		return err
	}
	u.entries["./"+path.Join(dir, path.Base(p))] = entry
	return nil
}

func (u *upper) addFile(f spec.File) error {
	h := tar.Header{Typeflag: tar.TypeReg, Mode: int64(f.Mode), Uid: f.UID, Gid: f.GID, ModTime: time.Now()}
	return u.add(f.Path, upperEntry{h, f.Content})
}

// addWithCapabilities copies a program from the image to give it its file capabilities,
// which is how most images let any user run ping.
func (u *upper) addWithCapabilities(p string, capabilities []byte) error {
	content, err := fs.ReadFile(u.image, p[1:])
	if err != nil {
		return err
	}
	h := u.header(p[1:], tar.TypeReg)
	h.PAXRecords = map[string]string{erofs.CapabilityRecord: string(capabilities)}
	return u.add(p, upperEntry{h, content})
}

func (u *upper) save(file string) error {
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = u.write(out)
	return errors.Join(err, out.Close())
}

func (u *upper) write(out io.Writer) error {
	w := tar.NewWriter(out)
	for _, name := range slices.Sorted(maps.Keys(u.entries)) {
		entry := u.entries[name]
		entry.header.Name = name
		entry.header.Size = int64(len(entry.content))
		if err := w.WriteHeader(&entry.header); err != nil {
			return err
		}
		if _, err := w.Write(entry.content); err != nil {
			return err
		}
	}
	return w.Close()
}

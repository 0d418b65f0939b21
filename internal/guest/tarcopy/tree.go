// Package tarcopy carries a file or folder through a tar stream, as cp -r would
// copy it. The host and the guest use it for both ends of "paddock cp".
package tarcopy

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"
)

// Pack writes source, and all below it, under source's last name. If that is
// ".", as in "folder/.", the folder's content is copied without the folder.
// Devices, sockets and pipes in a folder are left out, and so are files that go
// during the copy. Folders of the kernel's below source, such as /proc, are copied empty.
func Pack(w io.Writer, source string) error {
	top := filepath.Base(source)
	if top == ".." || top == string(filepath.Separator) {
		top = "."
	}
	archive := tar.NewWriter(w)
	err := filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return skipGone(err, name != source, entry)
		}
		if name == guestFolder && name != source && entry.IsDir() {
			return fs.SkipDir
		}
		if entry.Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			if name == source {
				return fmt.Errorf("%s is not a regular file or a folder", source)
			}
			return nil
		}
		relative, err := filepath.Rel(source, name)
		if err != nil {
			return err
		}
		if err := packOne(archive, name, path.Join(top, filepath.ToSlash(relative)), entry); err != nil {
			return skipGone(err, name != source, entry)
		}
		if name != source && entry.IsDir() && isVirtual(name) {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

// guestFolder is where boxes have Paddock's own files, which not even their root may read.
const guestFolder = "/.paddock"

// skipGone lets a walk go on past something below its source that has just been removed.
func skipGone(err error, below bool, entry fs.DirEntry) error {
	switch {
	case !below || !errors.Is(err, fs.ErrNotExist):
		return err
	case entry.IsDir():
		return fs.SkipDir
	}
	return nil
}

func packOne(archive *tar.Writer, name, as string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	h := &tar.Header{Name: as, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		h.Typeflag = tar.TypeDir
		return archive.WriteHeader(h)
	case !info.Mode().IsRegular():
		h.Typeflag = tar.TypeSymlink
		if h.Linkname, err = os.Readlink(name); err != nil {
			return err
		}
		return archive.WriteHeader(h)
	}
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	if err := archive.WriteHeader(h); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, f, h.Size); err != nil {
		return fmt.Errorf("reading %s: %s", name, err.Error()) // not wrapped: with its header written, it cannot be skipped
	}
	return nil
}

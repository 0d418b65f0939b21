// Package tarcopy carries a file or directory through a tar stream, as cp -r would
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
// ".", as in "dir/.", the directory's content is copied without the directory.
// Devices, sockets and pipes in a directory are left out, and so are files that are removed
// during the copy. The kernel's own directories below source, such as /proc, are copied empty.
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
		if name == guestDir && name != source && entry.IsDir() {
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

// guestDir is where boxes have Paddock's own files, which not even their root may read.
const guestDir = "/.paddock"

// skipGone lets a walk go on past an entry below its source that has just been removed. It returns any other error.
func skipGone(err error, belowSource bool, entry fs.DirEntry) error {
	switch {
	case !belowSource || !errors.Is(err, fs.ErrNotExist):
		return err
	case entry.IsDir():
		return fs.SkipDir
	}
	return nil
}

// packOne adds the file, directory or link at name to the archive.
func packOne(archive *tar.Writer, name, nameInArchive string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	h := &tar.Header{Name: nameInArchive, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		h.Typeflag = tar.TypeDir
		return archive.WriteHeader(h)
	case !info.Mode().IsRegular():
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = os.Readlink(name)
		if err != nil {
			return err
		}
		return archive.WriteHeader(h)
	}
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	h.Typeflag = tar.TypeReg
	h.Size = info.Size()
	if err := archive.WriteHeader(h); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, f, h.Size); err != nil {
		// The error is not wrapped, so that skipGone cannot skip a file whose header has been written.
		return fmt.Errorf("reading %s: %s", name, err.Error())
	}
	return nil
}

// Package tree carries a file or folder through a tar stream, as cp -r would
// copy it. The host and the guest use it for both ends of "paddock cp".
package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// Pack writes source, and all below it, under source's last name. If that is
// ".", as in "folder/.", the folder's content is copied without the folder.
// Devices, sockets and pipes in a folder are left out.
func Pack(w io.Writer, source string) error {
	top := filepath.Base(source)
	if top == ".." || top == string(filepath.Separator) {
		top = "."
	}
	archive := tar.NewWriter(w)
	err := filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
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
		return packOne(archive, name, path.Join(top, filepath.ToSlash(relative)), entry)
	})
	if err != nil {
		return err
	}
	return archive.Close()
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
		return fmt.Errorf("reading %s: %w", name, err)
	}
	return nil
}

// Unpack puts what Pack wrote into dest if that is a folder, and otherwise
// makes it dest. The archive may be hostile: nothing is written outside the one
// top-level name, and owners and setuid bits are not taken from it.
func Unpack(r io.Reader, dest string) error { return UnpackNamed(r, dest, "") }

// UnpackNamed is Unpack for a caller that knows the source's path, so that the
// archive cannot choose another top-level name.
func UnpackNamed(r io.Reader, dest, source string) error {
	archive := tar.NewReader(r)
	h, err := archive.Next()
	if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	top := path.Clean(h.Name)
	want := path.Base(source)
	if want == ".." || want == "/" {
		want = "."
	}
	if strings.Contains(top, "/") || top == ".." || source != "" && top != want {
		return fmt.Errorf("the archive starts with the unexpected name %q", h.Name)
	}
	parent, name := dest, top
	if info, err := os.Stat(dest); err != nil || !info.IsDir() {
		if h.Typeflag != tar.TypeDir && strings.HasSuffix(dest, "/") {
			return fmt.Errorf("%s is not a folder", dest)
		}
		parent, name = filepath.Dir(filepath.Clean(dest)), filepath.Base(dest)
	}
	root, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := unpackOne(root, name, h, archive); err != nil {
		return err
	}
	if h.Typeflag != tar.TypeDir {
		return nil
	}
	if info, err := root.Lstat(name); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a folder", filepath.Join(parent, name))
	}
	folder, err := root.OpenRoot(name)
	if err != nil {
		return err
	}
	defer folder.Close()
	return unpackBelow(folder, top, archive)
}

func unpackBelow(folder *os.Root, top string, archive *tar.Reader) error {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		name, below := strings.CutPrefix(path.Clean(h.Name), top+"/")
		if !below && top != "." || !filepath.IsLocal(name) {
			return fmt.Errorf("the archive holds %q, which is outside %q", h.Name, top)
		}
		if err := unpackOne(folder, name, h, archive); err != nil {
			return err
		}
	}
}

func unpackOne(root *os.Root, name string, h *tar.Header, content io.Reader) error {
	mode := fs.FileMode(h.Mode & 0o777)
	old, err := root.Lstat(name)
	if err == nil && old.IsDir() {
		if h.Typeflag == tar.TypeDir {
			return nil
		}
		return fmt.Errorf("%q is a folder, and cannot be replaced by a file", name)
	}
	if h.Typeflag == tar.TypeDir {
		return root.Mkdir(name, mode|0o700)
	}
	// Made beside its place and renamed, so that a failed copy keeps the old
	// file, and a link at that name is replaced rather than followed.
	temp := path.Join(path.Dir(name), fmt.Sprintf(".paddock-%d.part", os.Getpid()))
	switch h.Typeflag {
	case tar.TypeSymlink:
		err = root.Symlink(h.Linkname, temp)
	case tar.TypeReg:
		var f *os.File
		if f, err = root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode); err != nil {
			return fmt.Errorf("creating %q: %w", name, errors.Unwrap(err))
		}
		_, err = io.Copy(f, content)
		err = errors.Join(err, f.Close(), root.Chtimes(temp, h.ModTime, h.ModTime))
	default:
		return fmt.Errorf("%q is not a regular file, folder or symbolic link", h.Name)
	}
	if err == nil {
		err = root.Rename(temp, name)
	}
	if err != nil {
		_ = root.Remove(temp)
	}
	return err
}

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
	"strings"
)

// Unpack puts what Pack wrote into dest if that is a directory, and otherwise
// makes it dest. Nothing is written outside the one top-level name, and owners
// and setuid bits are not taken from the archive. For an archive from a box, use a [Guard].
func Unpack(r io.Reader, dest string) error {
	return unpack(r, dest, func(string, *tar.Header) (bool, error) { return true, nil })
}

// An entryFilter sees each entry before it is made. The name is relative to the
// top-level directory, and empty for the top-level entry itself.
type entryFilter func(name string, h *tar.Header) (wanted bool, err error)

func unpack(r io.Reader, dest string, filter entryFilter) error {
	archive := tar.NewReader(r)
	h, err := archive.Next()
	if err != nil {
		return fmt.Errorf("reading the archive: %w", err)
	}
	top := path.Clean(h.Name)
	if strings.Contains(top, "/") || top == ".." {
		return unexpectedTop(h)
	}
	if _, err := filter("", h); err != nil {
		return err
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
	dir, err := root.OpenRoot(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unpackBelow(dir, top, archive, filter)
}

func unexpectedTop(h *tar.Header) error {
	return fmt.Errorf("the archive starts with the unexpected name %.200q", h.Name)
}

func unpackBelow(dir *os.Root, top string, archive *tar.Reader, filter entryFilter) error {
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("reading the archive: %w", err)
		}
		name, below := strings.CutPrefix(path.Clean(h.Name), top+"/")
		if (!below && top != ".") || !filepath.IsLocal(name) {
			return fmt.Errorf("the archive holds %.200q, which is outside %.200q", h.Name, top)
		}
		wanted, err := filter(name, h)
		if err != nil {
			return err
		}
		if !wanted {
			continue
		}
		if err := unpackOne(dir, name, h, archive); err != nil {
			return err
		}
	}
}

// unpackOne makes one entry. A directory is merged with an existing one, and a file or link replaces a file or link.
func unpackOne(root *os.Root, name string, h *tar.Header, content io.Reader) error {
	mode := fs.FileMode(h.Mode & 0o777)
	if old, err := root.Lstat(name); err == nil {
		switch {
		case old.IsDir() && h.Typeflag == tar.TypeDir:
			return nil
		case old.IsDir():
			return fmt.Errorf("%q is a folder, and cannot be replaced by a file", name)
		case old.Mode().Type()&^fs.ModeSymlink != 0:
			return fmt.Errorf("%q is a device, pipe or socket, and is not replaced", name)
		}
	}
	// A file or link is made under a temporary name and then renamed, so that a failed
	// copy keeps the old file, and a link at that name is replaced rather than followed.
	temp := path.Join(path.Dir(name), fmt.Sprintf(".paddock-%d.part", os.Getpid()))
	var err error
	switch h.Typeflag {
	case tar.TypeDir:
		return root.Mkdir(name, mode|0o700)
	case tar.TypeSymlink:
		err = root.Symlink(h.Linkname, temp)
	case tar.TypeReg:
		f, createErr := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if createErr != nil {
			return fmt.Errorf("creating %q: %w", name, errors.Unwrap(createErr))
		}
		err = fillAndClose(f, content)
		if err == nil {
			err = root.Chtimes(temp, h.ModTime, h.ModTime)
		}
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

func fillAndClose(f *os.File, content io.Reader) error {
	if _, err := io.Copy(f, content); err != nil {
		f.Close()
		return err
	}
	return f.Close()
}

// Package erofs flattens image layers into one EROFS file, which gVisor mounts
// as a box's root.
//
// The layers are applied to a tree in memory and never to the host's file
// system. So an ordinary user can keep any owner and mode, and no name or link
// in a layer can lead outside. The go-erofs library reads the result, but its
// writer cannot make hard links.
package erofs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"strings"
	"time"
)

// File types, as in st_mode.
const (
	typeMask    = 0o170000
	typeFIFO    = 0o010000
	typeDir     = 0o040000
	typeRegular = 0o100000
	typeSymlink = 0o120000
)

// CapabilityRecord is where a tar header keeps a file's capabilities.
const CapabilityRecord = "SCHILY.xattr.security.capability"

// The names with which a layer deletes one entry, or all entries of a directory.
const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// Linux's limits on paths.
const (
	maxName     = 255
	maxPath     = 4096
	maxSymlinks = 40
)

type inode struct {
	mode         uint16
	uid, gid     uint32
	mtime        time.Time
	size         int64
	block        uint32 // where its content starts
	target       string // of a symbolic link
	capabilities string
	children     map[string]*child
	parent       *inode // of a directory

	// These are set when the image is closed. A nid is an inode's position in the table.
	nid   uint64
	links uint32
}

// A child is an entry of a directory. It records the last layer to touch it, since a whiteout hides only
// what lower layers made.
type child struct {
	*inode
	layer int
}

func (n *inode) is(kind uint16) bool { return n.mode&typeMask == kind }

func newDir(parent *inode, mode uint16) *inode {
	return &inode{mode: typeDir | mode, children: map[string]*child{}, parent: parent, mtime: time.Unix(0, 0)}
}

// AddLayer applies an uncompressed layer on top of the earlier ones.
func (w *Writer) AddLayer(layer io.Reader) error {
	w.layer++
	archive := tar.NewReader(layer)
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := w.add(h, archive); err != nil {
			return fmt.Errorf("%q: %w", h.Name, err)
		}
	}
}

func (w *Writer) add(h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if len(h.Name) > maxPath || len(h.Linkname) >= maxPath {
		return errors.New("the path is too long")
	}
	dirPath, name := path.Split(path.Clean("/" + h.Name))
	if name == "" {
		if h.Typeflag == tar.TypeDir {
			w.root.setMetadata(typeDir, h)
		}
		return nil
	}
	dir, err := w.walk(dirPath, true)
	if err != nil {
		return err
	}
	if hidden, ok := strings.CutPrefix(name, whiteoutPrefix); ok {
		w.hide(dir, func(n string) bool { return name == opaqueMarker || n == hidden })
		return nil
	}
	if len(name) > maxName {
		return errors.New("the name is too long")
	}
	n, err := w.inodeFor(h, content, dir, dir.children[name])
	if n != nil {
		dir.children[name] = &child{n, w.layer}
	} else {
		delete(dir.children, name)
	}
	return err
}

// inodeFor returns the inode for a tar entry in dir, where old has the same name or is nil.
// It returns nil for a device, since a box gets only its runtime's devices.
func (w *Writer) inodeFor(h *tar.Header, content io.Reader, dir *inode, old *child) (n *inode, err error) {
	n = new(inode)
	switch h.Typeflag {
	case tar.TypeDir:
		n = newDir(dir, 0)
		if old != nil && old.is(typeDir) {
			n = old.inode
		}
		n.setMetadata(typeDir, h)
	case tar.TypeReg, tar.TypeGNUSparse:
		n.setMetadata(typeRegular, h)
		n.capabilities = h.PAXRecords[CapabilityRecord]
		err = w.store(n, content)
	case tar.TypeSymlink:
		n.setMetadata(typeSymlink|0o777, h)
		n.target = h.Linkname
		err = w.store(n, strings.NewReader(h.Linkname))
	case tar.TypeFifo:
		n.setMetadata(typeFIFO, h)
	case tar.TypeLink:
		return w.hardLinkTarget(h.Linkname)
	default:
		return nil, nil
	}
	return n, err
}

func (w *Writer) hardLinkTarget(target string) (*inode, error) {
	dirPath, name := path.Split(path.Clean("/" + target))
	dir, err := w.walk(dirPath, false)
	if err != nil || dir.children[name] == nil || dir.children[name].is(typeDir) {
		return nil, fmt.Errorf("it is a hard link to %q, which is not a file in the image", target)
	}
	return dir.children[name].inode, nil
}

func (n *inode) setMetadata(kind uint16, h *tar.Header) {
	n.mode = kind | uint16(h.Mode&0o7777)
	n.uid = uint32(h.Uid)
	n.gid = uint32(h.Gid)
	n.mtime = h.ModTime
}

// hide removes what lower layers put at or below the chosen names.
func (w *Writer) hide(dir *inode, chosen func(name string) bool) {
	maps.DeleteFunc(dir.children, func(name string, c *child) bool {
		if !chosen(name) {
			return false
		}
		if c.layer == w.layer {
			w.hide(c.inode, func(string) bool { return true })
		}
		return c.layer < w.layer
	})
}

// walk returns the directory at p, following links as if the image were the root.
// With create, it makes the missing directories, and marks those on the way as touched by this layer.
func (w *Writer) walk(p string, create bool) (*inode, error) {
	dir := w.root
	parts := strings.Split(p, "/")
	for followed := 0; len(parts) > 0; {
		name := parts[0]
		parts = parts[1:]
		c := dir.children[name]
		switch {
		case name == "" || name == ".":
		case name == "..":
			dir = dir.parent
		case c == nil && create && len(name) <= maxName:
			c = &child{newDir(dir, 0o755), w.layer}
			dir.children[name] = c
			dir = c.inode
		case c != nil && c.is(typeDir):
			dir = c.inode
			if create {
				c.layer = w.layer
			}
		case c != nil && c.is(typeSymlink) && followed < maxSymlinks:
			followed++
			parts = append(strings.Split(c.target, "/"), parts...)
			if path.IsAbs(c.target) {
				dir = w.root
			}
		default:
			return nil, fmt.Errorf("%q is not a folder", name)
		}
	}
	return dir, nil
}

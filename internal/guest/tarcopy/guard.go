package tarcopy

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
)

var (
	// ErrTooLarge is returned for an archive beyond a Guard's Limit.
	ErrTooLarge = errors.New("the copy is larger than the limit")
	// ErrOnlyALink is returned for a source that is itself a link, unless a Guard has AllLinks.
	ErrOnlyALink = errors.New("the source is a symbolic link")
)

const (
	// entrySize is what a file, directory or link counts for besides its content, so
	// that a Limit bounds their number too. It is about what one takes on a disk.
	entrySize = 4096
	// maxPath is the length of the longest path that Pack can meet.
	maxPath = 4096
	// maxTrailer is the most that may follow an archive's last entry.
	maxTrailer = 1 << 20
)

// A Guard unpacks one archive that may be hostile, in fixed memory.
type Guard struct {
	// Source is the path that was packed, so that the archive cannot choose another top-level name.
	Source string
	// Limit bounds the bytes that are written, and about as many are read.
	Limit int64
	// AllLinks also makes the links that may lead out of the copy. No copy writes
	// through its own links, but a later one could have such a link as its destination.
	AllLinks bool

	// LeftOut counts the links that were not made, and FirstLeftOut names one.
	LeftOut      int
	FirstLeftOut string

	written int64
	// lastDir is the latest directory, with a final slash. Neither it nor any directory above it is a link.
	lastDir string
}

// Unpack is like the package's Unpack, but checks every entry, and reads r to its end.
// After an error, the files that were whole by then stay.
func (g *Guard) Unpack(r io.Reader, dest string) error {
	// The input is limited too, since an archive can go on for ever with headers that make no entry.
	in := &io.LimitedReader{R: r, N: min(g.Limit, 1<<62) + maxTrailer}
	err := unpack(in, dest, g.filter)
	if err == nil {
		var trailer int64
		trailer, err = io.Copy(io.Discard, io.LimitReader(in, maxTrailer))
		if trailer == maxTrailer {
			return errors.New("the archive goes on after its end")
		}
	}
	if in.N == 0 {
		return ErrTooLarge
	}
	return err
}

// filter is the Guard's entryFilter.
func (g *Guard) filter(name string, h *tar.Header) (wanted bool, err error) {
	// A sparse file's Size includes its holes, which are written as zeros.
	if h.Size < 0 || h.Size > g.Limit-g.written-entrySize {
		return false, ErrTooLarge
	}
	g.written += h.Size + entrySize
	link := h.Typeflag == tar.TypeSymlink && !g.AllLinks
	above, _ := path.Split(name)
	switch {
	case len(h.Name) > maxPath || len(h.Linkname) > maxPath:
		return false, fmt.Errorf("the archive holds %.200q, whose path is too long", h.Name)
	case name == "" && path.Clean(h.Name) != topName(g.Source):
		return false, unexpectedTop(h)
	case name == "" && link:
		return false, fmt.Errorf("%w, to %.200q", ErrOnlyALink, h.Linkname)
	case !strings.HasPrefix(g.lastDir, above):
		// Pack goes depth first, so an entry out of that order could only be an attempt to write through a link.
		return false, fmt.Errorf("the archive holds %.200q, which is not in a folder that comes before it", h.Name)
	case name != "" && h.Typeflag == tar.TypeDir:
		g.lastDir = name + "/"
	case link && !staysInside(h.Linkname, strings.Count(name, "/")):
		g.LeftOut++
		if g.LeftOut == 1 {
			g.FirstLeftOut = h.Name
		}
		return false, nil
	}
	return true, nil
}

// topName returns the name that Pack gives the top-level entry for a source.
func topName(source string) string {
	if name := path.Base(source); name != ".." && name != "/" {
		return name
	}
	return "."
}

// staysInside reports whether a link's target is within the copy, if the link has depth directories above it there.
// The target may go up only at its start, since what ".." means after a name depends on other links.
func staysInside(target string, depth int) bool {
	parts := strings.Split(target, "/")
	for len(parts) > 0 && (parts[0] == ".." || parts[0] == ".") {
		if parts[0] == ".." {
			depth--
		}
		parts = parts[1:]
	}
	return !path.IsAbs(target) && depth >= 0 && !slices.Contains(parts, "..")
}

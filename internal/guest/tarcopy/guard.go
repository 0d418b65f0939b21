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
	// entrySize is what a file, folder or link counts for besides its content, so
	// that a Limit bounds their number too. It is about what one takes on a disk.
	entrySize = 4096
	// maxPath is the longest that Pack can meet.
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
	folder  string // the latest, as a prefix of names: neither it nor any above it is a link
}

// Unpack is the package's Unpack, and reads r to its end. After an error, the
// files that were whole by then stay.
func (g *Guard) Unpack(r io.Reader, dest string) error {
	// Headers can go on for ever without an entry.
	in := &io.LimitedReader{R: r, N: min(g.Limit, 1<<62) + maxTrailer}
	err := unpack(in, dest, g.admit)
	if err == nil {
		var rest int64
		if rest, err = io.Copy(io.Discard, io.LimitReader(in, maxTrailer)); rest == maxTrailer {
			return errors.New("the archive goes on after its end")
		}
	}
	if in.N == 0 {
		return ErrTooLarge
	}
	return err
}

func (g *Guard) admit(name string, h *tar.Header) (wanted bool, err error) {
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
		return false, unexpected(h)
	case name == "" && link:
		return false, fmt.Errorf("%w, to %.200q", ErrOnlyALink, h.Linkname)
	case !strings.HasPrefix(g.folder, above):
		// Pack goes depth first, so this could only be a way through a link.
		return false, fmt.Errorf("the archive holds %.200q, which is not in a folder that comes before it", h.Name)
	case name != "" && h.Typeflag == tar.TypeDir:
		g.folder = name + "/"
	case link && !staysInside(h.Linkname, strings.Count(name, "/")):
		if g.LeftOut++; g.LeftOut == 1 {
			g.FirstLeftOut = h.Name
		}
		return false, nil
	}
	return true, nil
}

func topName(source string) string {
	if name := path.Base(source); name != ".." && name != "/" {
		return name
	}
	return "."
}

// staysInside judges a link that has depth folders above it. Its target may go up
// only at its start, since what ".." means after a name depends on other links.
func staysInside(target string, depth int) bool {
	parts := strings.Split(target, "/")
	for ; len(parts) > 0 && (parts[0] == ".." || parts[0] == "."); parts = parts[1:] {
		if parts[0] == ".." {
			depth--
		}
	}
	return !path.IsAbs(target) && depth >= 0 && !slices.Contains(parts, "..")
}

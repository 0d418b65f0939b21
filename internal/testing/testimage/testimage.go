// Package testimage makes small images for tests.
package testimage

import (
	"archive/tar"
	"bytes"
	"io"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"paddock/internal/assets"
)

// An Entry is one member of a layer.
type Entry struct {
	tar.Header
	Content string
}

// File returns a regular file that root owns.
func File(path string, mode int64, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: path, Mode: mode}, content}
}

// Dir returns a directory that root owns.
func Dir(path string, mode int64) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: path, Mode: mode}}
}

// Symlink returns a symbolic link.
func Symlink(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: target}}
}

// Link returns a hard link.
func Link(path, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: path, Linkname: target}}
}

// OwnedBy changes an entry's owner and group.
func (e Entry) OwnedBy(id int) Entry {
	e.Uid = id
	e.Gid = id
	return e
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Tar returns a layer, or any other tar archive.
func Tar(t testing.TB, entries ...Entry) []byte {
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.Content))
		must(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Content)
		must(t, err)
	}
	must(t, w.Close())
	return buf.Bytes()
}

// New returns an image for this machine.
func New(t testing.TB, config v1.Config, layers ...[]byte) v1.Image {
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	must(t, err)
	for _, data := range layers {
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil })
		must(t, err)
		img, err = mutate.AppendLayers(img, layer)
		must(t, err)
	}
	return img
}

// Saved returns what "docker save" would write for img.
func Saved(t testing.TB, tag string, img v1.Image) *bytes.Buffer {
	ref, err := name.NewTag(tag)
	must(t, err)
	var buf bytes.Buffer
	must(t, tarball.Write(ref, img, &buf))
	return &buf
}

// BareName is the name to give the Bare image.
const BareName = "paddock-bare:latest"

// BareCommand exits 0 in the Bare image.
var BareCommand = []string{"/program", "reach"}

// Bare returns an image of one static program, and any further layers. The
// guest serves as the program, so that tests need no compiler.
func Bare(t testing.TB, more ...[]byte) v1.Image {
	program, err := assets.Guest(runtime.GOARCH)
	must(t, err)
	base := Tar(t, File("program", 0o755, string(program)))
	return New(t, v1.Config{}, append([][]byte{base}, more...)...)
}

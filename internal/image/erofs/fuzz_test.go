package erofs

import (
	"archive/tar"
	"bytes"
	"testing"

	. "paddock/internal/testing/testimage" //nolint:revive // the layers read like listings this way
)

// FuzzLayer checks that a layer is refused, or gives an image that another implementation can read.
func FuzzLayer(f *testing.F) {
	f.Add(Tar(f, Dir("a", 0o755), File("a/../../b", 0o644, "x"), Symlink("c", "/a/.."), Link("c/d", "b"), File("a/.wh..wh..opq", 0, "")))
	f.Add(Tar(f, Symlink("a", "a"), File("a/b", 0o644, "")))
	f.Fuzz(func(t *testing.T, layer []byte) {
		layer = Resealed(layer)
		for entries := tar.NewReader(bytes.NewReader(layer)); ; {
			h, err := entries.Next()
			if err != nil {
				break
			}
			if h.Size > 1<<20 {
				return // an image may be of any size, so a huge file is slow but not wrong
			}
		}
		if listing, err := build(t, layer, layer); err != nil && listing != nil {
			t.Errorf("read %q, and then: %v", listing, err)
		}
	})
}

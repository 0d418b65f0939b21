package store

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"

	"paddock/internal/run/state"
)

// A Held image is open, so that it can be put back if it is removed from the cache.
type Held struct {
	*Image
	store *Store
	root  *os.File
}

// Hold opens an image. Close the result when no more boxes will start from it.
func (s *Store) Hold(img *Image) (*Held, error) {
	root, err := os.Open(img.Root)
	if err != nil {
		return nil, err
	}
	return &Held{Image: img, store: s, root: root}, nil
}

// Close closes the image's file.
func (h *Held) Close() { h.root.Close() }

// Restore puts the image back in the cache, without a name, unless it is still there.
func (h *Held) Restore(ctx context.Context) error {
	if _, err := os.Stat(h.Root); err == nil {
		return nil
	}
	work, unlock, err := h.store.workspace(ctx, hexOf(h.ID))
	if err != nil {
		return err
	}
	defer unlock()
	defer os.RemoveAll(work)
	if _, err := os.Stat(h.Root); err == nil {
		return nil // another process has put it back
	}
	staged := filepath.Join(work, state.NewID())
	if err := h.copyTo(staged); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Dir(h.Root)); err != nil {
		return err
	}
	return os.Rename(staged, filepath.Dir(h.Root))
}

func (h *Held) copyTo(dir string) error {
	description, err := json.Marshal(h.Image)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "image.json"), description, 0o600); err != nil {
		return err
	}
	out, err := os.Create(filepath.Join(dir, "root.erofs"))
	if err != nil {
		return err
	}
	defer out.Close()
	if _, err := io.Copy(out, io.NewSectionReader(h.root, 0, math.MaxInt64)); err != nil {
		return err
	}
	if err := out.Sync(); err != nil {
		return err
	}
	return out.Close()
}

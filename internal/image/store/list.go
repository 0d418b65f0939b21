package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"paddock/internal/run/state"
)

// A Listing describes a cached image.
type Listing struct {
	ID      string    `json:"id"`
	Names   []string  `json:"names"`
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`
}

// List returns the cached images, sorted by name.
func (s *Store) List() ([]Listing, error) {
	names := map[string][]string{}
	tags, _ := os.ReadDir(s.path("tags"))
	for _, entry := range tags {
		var t tag
		if filepath.Ext(entry.Name()) == ".json" && readJSON(s.path("tags", entry.Name()), &t) == nil {
			names[t.ID] = append(names[t.ID], t.Name)
		}
	}
	entries, err := os.ReadDir(s.path("images"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := []Listing{}
	for _, entry := range entries {
		// A damaged image is listed too, so that it can be removed.
		l := Listing{ID: "sha256:" + entry.Name()}
		l.Names = append([]string{}, slices.Sorted(slices.Values(names[l.ID]))...)
		if img, err := s.byID(l.ID); err == nil {
			l.Created = img.Created
			if info, err := os.Stat(img.Root); err == nil {
				l.Size = info.Size()
			}
		}
		all = append(all, l)
	}
	slices.SortFunc(all, func(a, b Listing) int { return slices.Compare(a.Names, b.Names) })
	return all, nil
}

// minIDPrefix is the fewest digits of an id that select an image.
const minIDPrefix = 4

// Remove takes away a name, and the image with its last name. Given the start
// of an id, it removes that image and all its names. Boxes that use the image
// keep running.
func (s *Store) Remove(text string) error {
	all, err := s.List()
	if err != nil {
		return err
	}
	if path, err := s.tagPath(text); err == nil {
		var t tag
		if readJSON(path, &t) == nil {
			i := slices.IndexFunc(all, func(l Listing) bool { return l.ID == t.ID })
			if i < 0 || len(all[i].Names) > 1 {
				return os.Remove(path)
			}
			return s.removeImage(all[i])
		}
	}

	prefix := hexOf(text)
	matches := slices.DeleteFunc(all, func(l Listing) bool { return !strings.HasPrefix(hexOf(l.ID), prefix) })
	switch {
	case len(prefix) < minIDPrefix || len(matches) == 0:
		return fmt.Errorf("%w: %s; \"paddock image ls\" lists them", ErrNotFound, text)
	case len(matches) > 1:
		return fmt.Errorf("%d images start with %s; give more of the id", len(matches), text)
	}
	return s.removeImage(matches[0])
}

// removeImage removes an image's names, and then the image in one step.
func (s *Store) removeImage(l Listing) error {
	for _, name := range l.Names {
		if path, err := s.tagPath(name); err == nil {
			_ = os.Remove(path)
		}
	}
	work, unlock, err := s.workspace(context.Background(), hexOf(l.ID))
	if err != nil {
		return err
	}
	defer unlock()
	renameErr := os.Rename(s.path("images", hexOf(l.ID)), filepath.Join(work, state.NewID()))
	cleanupErr := os.RemoveAll(work)
	return errors.Join(renameErr, cleanupErr)
}

// Package store keeps the embedded backend's images.
//
// An image is one EROFS file and a description, in a folder named by the
// digest of its configuration. The folder appears whole or not at all, so any
// number of processes may share the cache and be killed at any moment.
package store

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"paddock/internal/run/state"
)

// The format's version is in the folder's name. A new format gets a new
// folder, and has to bring the old one's images along.
const folder = "images-v1"

// ErrNotFound means that neither the cache nor, for a pull, the registry has the image.
var ErrNotFound = errors.New("no such image")

// A Store is the image cache.
type Store struct{ dir string }

// An Image is ready to be a box's root.
type Image struct {
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	Config  v1.Config `json:"config"`
	// Capabilities holds the security.capability attribute of the files that have one.
	Capabilities map[string][]byte `json:"capabilities,omitempty"`
	// Root is the EROFS file.
	Root string `json:"-"`
	// HostFolders are the machine's own folders to show in the box.
	HostFolders []string `json:"-"`
}

// A tag gives an image a name.
type tag struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// NewStore uses the cache below dir, which need not exist yet.
func NewStore(dir string) *Store { return &Store{filepath.Join(dir, folder)} }

func (s *Store) path(parts ...string) string { return filepath.Join(s.dir, filepath.Join(parts...)) }

func hexOf(id string) string { return strings.TrimPrefix(id, "sha256:") }

func digestOf(data []byte) string {
	sum := sha256.Sum256(data)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// CheckName says why text cannot name an image.
func CheckName(text string) error {
	_, err := parse(text)
	return err
}

func parse(text string) (name.Reference, error) {
	ref, err := name.ParseReference(text)
	if err != nil {
		return nil, fmt.Errorf("%q is not an image name; write it in lower case as NAME[:TAG] or NAME@DIGEST", text)
	}
	return ref, nil
}

// tagPath is the same for every spelling of a name.
func (s *Store) tagPath(text string) (string, error) {
	ref, err := parse(text)
	if err != nil {
		return "", err
	}
	return s.path("tags", hexOf(digestOf([]byte(ref.Name())))+".json"), nil
}

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotFound
	} else if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s is damaged; delete it and fetch the image again: %w", path, err)
	}
	return nil
}

// Find returns a cached image.
func (s *Store) Find(text string) (*Image, error) {
	path, err := s.tagPath(text)
	if err != nil {
		return nil, err
	}
	var t tag
	if err := readJSON(path, &t); err != nil {
		return nil, err
	}
	return s.byID(t.ID)
}

func (s *Store) byID(id string) (*Image, error) {
	img := &Image{Root: s.path("images", hexOf(id), "root.erofs")}
	if err := readJSON(s.path("images", hexOf(id), "image.json"), img); err != nil {
		return nil, err
	}
	return img, nil
}

func (s *Store) setTag(text, id string) error {
	path, err := s.tagPath(text)
	if err != nil {
		return err
	}
	data, err := json.Marshal(tag{text, id})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return state.WriteFile(path, data)
}

// A Listing describes a cached image.
type Listing struct {
	ID      string    `json:"id"`
	Names   []string  `json:"names"`
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`
}

// List returns the cached images, by name.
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

// Remove takes away a name, and the image with its last one. Given the start
// of an id, it removes that image and all its names. Boxes that use the image
// keep running.
func (s *Store) Remove(text string) error {
	all, err := s.List()
	if err != nil {
		return err
	}
	path, _ := s.tagPath(text)
	var t tag
	named := path != "" && readJSON(path, &t) == nil
	all = slices.DeleteFunc(all, func(l Listing) bool {
		return named && l.ID != t.ID || !named && (len(hexOf(text)) < 4 || !strings.HasPrefix(hexOf(l.ID), hexOf(text)))
	})
	switch {
	case named && (len(all) == 0 || len(all[0].Names) > 1):
		return os.Remove(path)
	case len(all) == 0:
		return fmt.Errorf("%w: %s; \"paddock image ls\" lists them", ErrNotFound, text)
	case len(all) > 1:
		return fmt.Errorf("%d images start with %s; give more of the id", len(all), text)
	}
	for _, n := range all[0].Names {
		if path, err := s.tagPath(n); err == nil {
			_ = os.Remove(path)
		}
	}
	return s.discard(all[0].ID)
}

package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
)

// Load adds the images in an OCI or "docker save" archive, which may be
// compressed, and returns their names. A name, if given, replaces the
// archive's own.
func (s *Store) Load(ctx context.Context, r io.Reader, name string) (names []string, err error) {
	work, unlock, err := s.workspace(ctx, "load")
	if err != nil {
		return nil, err
	}
	defer unlock()
	defer os.RemoveAll(work)
	files, err := extract(ctx, r, work)
	if err != nil {
		return nil, err
	}
	entries, err := files.entries()
	if err != nil {
		return nil, err
	}
	if name != "" {
		if len(entries) > 1 {
			return nil, fmt.Errorf("it holds %d images, so --tag cannot name one; leave --tag out", len(entries))
		}
		entries[0].RepoTags = []string{name}
	}
	for _, e := range entries {
		if err := checkTags(e.RepoTags); err != nil {
			return nil, err
		}
	}
	for _, e := range entries {
		if err := s.loadEntry(ctx, files, e); err != nil {
			return names, fmt.Errorf("image %s: %w", e.RepoTags[0], err)
		}
		names = append(names, e.RepoTags...)
	}
	return names, nil
}

func checkTags(tags []string) error {
	if len(tags) == 0 {
		return errors.New("an image in it has no name; give one with --tag")
	}
	for _, name := range tags {
		if IsHost(name) {
			return fmt.Errorf("the name %s is reserved; give another with --tag", HostName)
		}
		if err := CheckName(name); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) loadEntry(ctx context.Context, files archive, e entry) error {
	var parts []string
	for _, name := range append([]string{e.Config}, e.Layers...) {
		file, ok := files[path.Clean(name)]
		if !ok {
			return fmt.Errorf("the archive lacks %q; save it again", name)
		}
		parts = append(parts, file)
	}
	config, err := os.ReadFile(parts[0])
	if err != nil {
		return err
	}
	img, err := s.add(ctx, config, func(string) ([]string, error) { return parts[1:], nil })
	if err != nil {
		return err
	}
	for _, name := range e.RepoTags {
		if err := s.setTag(name, img.ID); err != nil {
			return err
		}
	}
	return nil
}

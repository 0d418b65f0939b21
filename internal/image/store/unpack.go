package store

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"paddock/internal/image/erofs"
)

// A fetchFunc gets an image's layers, lowest first, and returns their files. It
// may keep them in work, where they survive until the image is complete.
type fetchFunc func(work string) ([]string, error)

// add makes the image with this configuration, unless it is there already.
func (s *Store) add(ctx context.Context, rawConfig []byte, fetch fetchFunc) (*Image, error) {
	id := digestOf(rawConfig)
	if img, err := s.byID(id); err == nil {
		return img, nil
	}
	config, err := v1.ParseConfigFile(bytes.NewReader(rawConfig))
	if err != nil {
		return nil, fmt.Errorf("its configuration is damaged: %w", err)
	}
	otherOS := config.OS != "" && config.OS != "linux"
	otherArch := config.Architecture != "" && config.Architecture != runtime.GOARCH
	if otherOS || otherArch {
		return nil, fmt.Errorf("it is for %s/%s, and this machine runs linux/%s; use an image for that",
			config.OS, config.Architecture, runtime.GOARCH)
	}
	work, unlock, err := s.workspace(ctx, hexOf(id))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if img, err := s.byID(id); err == nil {
		return img, os.RemoveAll(work)
	}
	files, err := fetch(work)
	if err != nil {
		return nil, err
	}
	img := &Image{ID: id, Created: config.Created.Time, Config: config.Config}
	staged := filepath.Join(work, "image")
	err = flatten(ctx, staged, img, files, config.RootFS.DiffIDs)
	if err == nil {
		// Anything already at that path is an image too damaged to read.
		_ = os.RemoveAll(s.path("images", hexOf(id)))
		err = os.Rename(staged, s.path("images", hexOf(id)))
	}
	// An interrupted attempt keeps its layers for the next.
	if ctx.Err() == nil {
		_ = os.RemoveAll(work)
	}
	if err != nil {
		return nil, err
	}
	return s.byID(id)
}

// workspace returns a directory that no other process is using, with whatever an
// interrupted one left in it.
func (s *Store) workspace(ctx context.Context, name string) (dir string, unlock func(), err error) {
	for _, sub := range []string{"images", "locks", "work"} {
		if err := os.MkdirAll(s.path(sub), 0o700); err != nil {
			return "", nil, fmt.Errorf("%w; set PADDOCK_CACHE_DIR to a folder of yours", err)
		}
	}
	lock := flock.New(s.path("locks", name))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return "", nil, err
	}
	unlock = func() { _ = lock.Unlock() }
	if err := os.MkdirAll(s.path("work", name), 0o700); err != nil {
		unlock()
		return "", nil, err
	}
	return s.path("work", name), unlock, nil
}

// flatten writes an image's EROFS file and description to dir.
func flatten(ctx context.Context, dir string, img *Image, layers []string, digests []v1.Hash) error {
	if len(layers) != len(digests) {
		return fmt.Errorf("it has %d layers, and its configuration lists %d", len(layers), len(digests))
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	out, err := os.Create(filepath.Join(dir, "root.erofs"))
	if err != nil {
		return err
	}
	defer out.Close()
	w := erofs.NewWriter(out)
	for i, file := range layers {
		if err := applyLayer(ctx, w, file, digests[i]); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
	}
	if img.Capabilities, err = w.Close(); err != nil {
		return err
	}
	description, err := json.Marshal(img)
	if err != nil {
		return err
	}
	if err := out.Sync(); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "image.json"), description, 0o600)
}

// applyLayer checks the layer against the configuration, whose digest names
// the image. Otherwise one archive could poison the cache for another image.
func applyLayer(ctx context.Context, w *erofs.Writer, file string, want v1.Hash) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	stop := context.AfterFunc(ctx, func() { f.Close() })
	defer stop()
	plain, err := decompress(f)
	if err != nil {
		return err
	}
	defer plain.Close()
	sum := sha256.New()
	content := io.TeeReader(plain, sum)
	if err := w.AddLayer(content); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != want.Hex {
		return fmt.Errorf("its digest is sha256:%s, not the %s that the image states", got, want)
	}
	return nil
}

// decompress detects the compression from the content, since media types and file names often lie.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	start, _ := buffered.Peek(4)
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.Equal(start, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

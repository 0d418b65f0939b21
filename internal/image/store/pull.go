package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/sync/errgroup"
)

// Progress receives the number of compressed bytes that have arrived. Several goroutines call it.
type Progress func(done, total int64)

// stallTimeout is how long a registry may send nothing.
const stallTimeout = 2 * time.Minute

var errStalled = fmt.Errorf("the registry sent nothing for %s", stallTimeout)

// Pull fetches an image with the user's Docker credentials. Layers that an
// interrupted pull finished are not fetched again.
func (s *Store) Pull(ctx context.Context, text string, progress Progress) (*Image, error) {
	ref, err := parse(text)
	if err != nil {
		return nil, err
	}
	networkCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer stall.Stop()
	source, err := remote.Image(ref, remote.WithContext(networkCtx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}), remote.WithUserAgent("paddock"))
	if err != nil {
		return nil, wrapRegistryError(err)
	}
	config, err := source.RawConfigFile()
	if err != nil {
		return nil, wrapRegistryError(err)
	}
	stall.Stop() // waiting for another process that fetches the same image is no stall
	img, err := s.add(ctx, config, func(work string) ([]string, error) {
		stall.Reset(stallTimeout)
		defer stall.Stop()
		files, err := download(source, work, func(done, total int64) {
			stall.Reset(stallTimeout)
			progress(done, total)
		})
		if err != nil && networkCtx.Err() != nil {
			err = context.Cause(networkCtx)
		}
		return files, err
	})
	if err != nil {
		return nil, err
	}
	return img, s.setTag(text, img.ID)
}

// wrapRegistryError turns a registry's refusal into ErrNotFound.
func wrapRegistryError(err error) error {
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusNotFound:
			return fmt.Errorf("%w in its registry", ErrNotFound)
		case http.StatusUnauthorized, http.StatusForbidden:
			return fmt.Errorf("%w in its registry, or it needs \"docker login\"", ErrNotFound)
		}
	}
	return err
}

// download fetches the layers that work lacks, and returns the files of all, lowest first.
func download(source v1.Image, work string, progress Progress) ([]string, error) {
	manifest, err := source.Manifest()
	if err != nil {
		return nil, err
	}
	var files []string
	var total int64
	var done atomic.Int64
	wanted := map[string]v1.Descriptor{}
	for _, layer := range manifest.Layers {
		file := filepath.Join(work, layer.Digest.Hex)
		if _, repeated := wanted[file]; !repeated {
			total += layer.Size
		}
		files = append(files, file)
		wanted[file] = layer
	}
	count := counter(func(n int64) { progress(done.Add(n), total) })
	var group errgroup.Group
	group.SetLimit(3)
	for file, layer := range wanted {
		group.Go(func() error {
			if _, err := os.Stat(file); err == nil {
				count(layer.Size)
				return nil
			}
			return downloadLayer(source, layer.Digest, file, count)
		})
	}
	return files, group.Wait()
}

// downloadLayer names the file only once the library has verified its digest.
func downloadLayer(source v1.Image, digest v1.Hash, file string, count counter) error {
	layer, err := source.LayerByDigest(digest)
	if err != nil {
		return err
	}
	in, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.Create(file + ".part")
	if err != nil {
		return err
	}
	_, copyErr := io.Copy(io.MultiWriter(out, count), in)
	closeErr := out.Close()
	if err := errors.Join(copyErr, closeErr); err != nil {
		_ = os.Remove(out.Name())
		return fmt.Errorf("fetching layer %s: %w", digest, err)
	}
	return os.Rename(out.Name(), file)
}

// A counter is a writer that only reports the size of each write.
type counter func(int64)

func (c counter) Write(p []byte) (int, error) {
	c(int64(len(p)))
	return len(p), nil
}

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

// Progress is told how many compressed bytes have arrived, from several goroutines.
type Progress func(done, total int64)

// stallTime is how long a registry may send nothing.
const stallTime = 2 * time.Minute

var errStalled = fmt.Errorf("the registry sent nothing for %s", stallTime)

// Pull fetches an image with the user's Docker credentials. Layers that an
// interrupted pull finished are not fetched again.
func (s *Store) Pull(ctx context.Context, text string, progress Progress) (*Image, error) {
	ref, err := parse(text)
	if err != nil {
		return nil, err
	}
	network, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTime, func() { cancel(errStalled) })
	defer stall.Stop()
	source, err := remote.Image(ref, remote.WithContext(network), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}), remote.WithUserAgent("paddock"))
	if err != nil {
		return nil, explain(err)
	}
	config, err := source.RawConfigFile()
	if err != nil {
		return nil, explain(err)
	}
	stall.Stop() // another process may be fetching the same image
	img, err := s.add(ctx, config, func(work string) ([]string, error) {
		stall.Reset(stallTime)
		defer stall.Stop()
		files, err := download(source, work, func(done, total int64) {
			stall.Reset(stallTime)
			progress(done, total)
		})
		if err != nil && network.Err() != nil {
			err = context.Cause(network)
		}
		return files, err
	})
	if err != nil {
		return nil, err
	}
	return img, s.setTag(text, img.ID)
}

func explain(err error) error {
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
		files, wanted[file] = append(files, file), layer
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
	_, err = io.Copy(io.MultiWriter(out, count), in)
	if err = errors.Join(err, out.Close()); err != nil {
		_ = os.Remove(out.Name())
		return fmt.Errorf("fetching layer %s: %w", digest, err)
	}
	return os.Rename(out.Name(), file)
}

type counter func(int64)

func (c counter) Write(p []byte) (int, error) {
	c(int64(len(p)))
	return len(p), nil
}

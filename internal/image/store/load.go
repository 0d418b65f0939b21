package store

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// An archive maps the names in a tar file to copies of their content. The
// copies are numbered, so no name from the archive is ever a path on the host.
type archive map[string]string

// An entry is one image in an archive, in the form of docker save's manifest.json.
type entry struct {
	Config   string
	RepoTags []string
	Layers   []string
}

var errNotArchive = errors.New(`it is not an image archive; make one with "docker save", or as an OCI archive`)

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
	files, err := spread(ctx, r, work)
	if err != nil {
		return nil, err
	}
	entries, err := files.entries()
	if err != nil {
		return nil, err
	}
	if name != "" && len(entries) > 1 {
		return nil, fmt.Errorf("it holds %d images, so --tag cannot name one; leave --tag out", len(entries))
	} else if name != "" {
		entries[0].RepoTags = []string{name}
	}
	for _, e := range entries {
		if len(e.RepoTags) == 0 {
			return nil, errors.New("an image in it has no name; give one with --tag")
		}
		for _, n := range e.RepoTags {
			if IsHost(n) {
				return nil, fmt.Errorf("the name %s is reserved; give another with --tag", HostName)
			} else if err := CheckName(n); err != nil {
				return nil, err
			}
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
	for _, name := range e.RepoTags {
		if err == nil {
			err = s.setTag(name, img.ID)
		}
	}
	return err
}

func spread(ctx context.Context, r io.Reader, work string) (archive, error) {
	plain, err := decompress(r)
	if err != nil {
		return nil, errNotArchive
	}
	defer plain.Close()
	files, links := archive{}, map[string]string{}
	reader := tar.NewReader(plain)
	for count := 0; ctx.Err() == nil; count++ {
		h, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			// docker save links layers that repeat.
			for name, target := range links {
				if file, ok := files[target]; ok {
					files[name] = file
				}
			}
			return files, nil
		case err != nil && count == 0:
			return nil, errNotArchive
		case err != nil:
			return nil, fmt.Errorf("it is damaged or cut short; save it again: %w", err)
		case h.Typeflag == tar.TypeSymlink:
			links[path.Clean(h.Name)] = path.Join(path.Dir(h.Name), h.Linkname)
		case h.Typeflag == tar.TypeLink:
			links[path.Clean(h.Name)] = path.Clean(h.Linkname)
		case h.Typeflag == tar.TypeReg:
			out, err := os.Create(filepath.Join(work, strconv.Itoa(count)))
			if err != nil {
				return nil, err
			}
			_, err = io.Copy(out, reader)
			if err = errors.Join(err, out.Close()); errors.Is(err, io.ErrUnexpectedEOF) {
				return nil, errors.New("it is cut short; save it again")
			} else if err != nil {
				return nil, err
			}
			files[path.Clean(h.Name)] = out.Name()
		}
	}
	return nil, ctx.Err()
}

func (a archive) decode(name string, into any) error {
	if file, ok := a[name]; !ok || readJSON(file, into) != nil {
		return fmt.Errorf("%q in it is missing or damaged; save it again", name)
	}
	return nil
}

func (a archive) entries() (entries []entry, err error) {
	var index v1.IndexManifest
	if _, ok := a["manifest.json"]; ok {
		err = a.decode("manifest.json", &entries)
	} else if _, ok := a["index.json"]; ok {
		err = a.decode("index.json", &index)
	}
	for _, d := range index.Manifests {
		e, err := a.resolve(d, 0)
		if err != nil {
			return nil, err
		} else if e == nil {
			continue
		}
		// The standard annotation often holds only a tag, which names nothing.
		name := cmp.Or(d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"])
		if strings.ContainsAny(name, "/:") {
			e.RepoTags = []string{name}
		}
		entries = append(entries, *e)
	}
	if err == nil && len(entries) == 0 {
		if err = errNotArchive; len(index.Manifests) > 0 {
			err = fmt.Errorf("it holds no image for linux/%s", runtime.GOARCH)
		}
	}
	return entries, err
}

func blobName(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

// resolve follows d to the image for this machine, or returns nil.
func (a archive) resolve(d v1.Descriptor, depth int) (*entry, error) {
	if p := d.Platform; depth > 3 || p != nil && (p.OS != "linux" || p.Architecture != runtime.GOARCH) {
		return nil, nil
	}
	var document struct {
		Manifests, Layers []v1.Descriptor
		Config            *v1.Descriptor
	}
	if err := a.decode(blobName(d.Digest), &document); err != nil {
		return nil, err
	}
	for _, inner := range document.Manifests {
		if e, err := a.resolve(inner, depth+1); e != nil || err != nil {
			return e, err
		}
	}
	if document.Config == nil {
		return nil, nil
	}
	e := &entry{Config: blobName(document.Config.Digest)}
	for _, layer := range document.Layers {
		e.Layers = append(e.Layers, blobName(layer.Digest))
	}
	return e, nil
}

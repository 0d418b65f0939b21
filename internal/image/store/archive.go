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

// extract copies the files of a tar archive, which may be compressed, to the directory work.
func extract(ctx context.Context, r io.Reader, work string) (archive, error) {
	plain, err := decompress(r)
	if err != nil {
		return nil, errNotArchive
	}
	defer plain.Close()
	files := archive{}
	links := map[string]string{}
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
			file := filepath.Join(work, strconv.Itoa(count))
			if err := extractFile(file, reader); err != nil {
				return nil, err
			}
			files[path.Clean(h.Name)] = file
		}
	}
	return nil, ctx.Err()
}

func extractFile(file string, content io.Reader) error {
	out, err := os.Create(file)
	if err != nil {
		return err
	}
	_, copyErr := io.Copy(out, content)
	closeErr := out.Close()
	if errors.Is(copyErr, io.ErrUnexpectedEOF) {
		return errors.New("it is cut short; save it again")
	}
	return errors.Join(copyErr, closeErr)
}

func (a archive) decode(name string, into any) error {
	if file, ok := a[name]; !ok || readJSON(file, into) != nil {
		return fmt.Errorf("%q in it is missing or damaged; save it again", name)
	}
	return nil
}

// entries lists the archive's images. It returns at least one, or an error.
func (a archive) entries() (entries []entry, err error) {
	switch {
	case a["manifest.json"] != "":
		err = a.decode("manifest.json", &entries)
	case a["index.json"] != "":
		entries, err = a.ociEntries()
	}
	if err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, errNotArchive
	}
	return entries, nil
}

func (a archive) ociEntries() (entries []entry, err error) {
	var index v1.IndexManifest
	if err := a.decode("index.json", &index); err != nil {
		return nil, err
	}
	for _, d := range index.Manifests {
		e, err := a.resolve(d, 0)
		if err != nil {
			return nil, err
		}
		if e == nil {
			continue
		}
		// The standard annotation often holds only a tag, which names nothing.
		name := cmp.Or(d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"])
		if strings.ContainsAny(name, "/:") {
			e.RepoTags = []string{name}
		}
		entries = append(entries, *e)
	}
	if len(entries) == 0 && len(index.Manifests) > 0 {
		return nil, fmt.Errorf("it holds no image for linux/%s", runtime.GOARCH)
	}
	return entries, nil
}

func blobName(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

// resolve follows d to the image for this machine, or returns nil.
func (a archive) resolve(d v1.Descriptor, depth int) (*entry, error) {
	const maxDepth = 3
	otherPlatform := d.Platform != nil && (d.Platform.OS != "linux" || d.Platform.Architecture != runtime.GOARCH)
	if depth > maxDepth || otherPlatform {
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

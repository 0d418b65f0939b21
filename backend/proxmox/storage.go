package proxmox

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"paddock/backend/proxmox/internal/pve"
)

type volume struct {
	VolID string
	Size  pve.Number
}

func (v *server) storage() string { return v.node + "/storage/" + v.FileStorage }

// volume is the id of an uploaded file.
func (v *server) volume(content, name string) string {
	return v.FileStorage + ":" + content + "/" + name
}

func (v *server) files(ctx context.Context, content string) ([]volume, error) {
	return pve.Get[[]volume](ctx, v.api, v.storage()+"/content", pve.Params{"content": content})
}

// upload returns the file's volume id.
func (v *server) upload(ctx context.Context, f pve.File) (string, error) {
	if err := v.api.Upload(ctx, v.storage(), f); err != nil {
		return "", explain(fmt.Errorf("uploading to the storage %s: %w", v.FileStorage, err))
	}
	return v.volume(f.Content, f.Name), nil
}

func (v *server) uploadCD(ctx context.Context, name string, image []byte) (string, error) {
	return v.upload(ctx, pve.File{
		Content: "iso", Name: name + ".iso", Size: int64(len(image)), SHA256: fmt.Sprintf("%x", sha256.Sum256(image)),
		Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(image)), nil },
	})
}

func (v *server) removeFile(ctx context.Context, id string) error {
	return ignoreMissing(v.api.Task(ctx, http.MethodDelete, v.storage()+"/content/"+url.PathEscape(id), nil))
}

func (v *server) removeFiles(ctx context.Context, m mark) error {
	all, err := pve.Get[[]volume](ctx, v.api, v.storage()+"/content", nil)
	for _, f := range all {
		if strings.HasPrefix(path.Base(f.VolID), m.tag()) {
			err = errors.Join(err, v.removeFile(ctx, f.VolID))
		}
	}
	return ignoreMissing(err)
}

// explain adds the fix to the failures of a storage.
func explain(err error) error {
	switch {
	case pve.Says(err, "no space left", "free space", "out of space", "quota exceeded"):
		return fmt.Errorf("a storage is full: %w; free some space, or name another in PROXMOX_IMAGE_STORAGE (disks) or PADDOCK_PROXMOX_FILE_STORAGE (uploads)", err)
	case pve.Says(err, "support 'import'", "content-type 'import'", "content type 'import'", "import working storage"):
		return fmt.Errorf("%w; the storage for uploads must be a folder that takes ISO images, imports and disk images", err)
	}
	return err
}

package proxmox

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"paddock/backend/proxmox/internal/pve"
	"paddock/spec"
)

// ovaRecipe names the template after the file's content, so a changed OVA is imported again.
func (s *sandbox) ovaRecipe(ctx context.Context, from *spec.Machine) (*recipe, error) {
	info, err := os.Stat(from.OVA)
	if err != nil {
		return nil, err
	}
	bus := cmp.Or(from.DiskBus, "scsi")
	about, err := s.archives.Get(ctx, fmt.Sprint(from.OVA, info.Size(), info.ModTime()), func() (*archive, error) { return readOVA(from.OVA) })
	if err != nil {
		return nil, fmt.Errorf("%s is not an OVA that Proxmox can import: %w", from.OVA, err)
	} else if most := map[string]int{"ide": 4, "scsi": 6}[bus]; len(about.disks) > most {
		return nil, fmt.Errorf("%s has %d disks, and a VM can have %d on %s", from.OVA, len(about.disks), most, bus)
	}
	return &recipe{
		tag: fmt.Sprintf("%s-ova-%.24s-%s", ownTag, about.sum, bus), name: filepath.Base(from.OVA), bus: bus,
		fetch: func(ctx context.Context, prefix string) (disks []string, err error) {
			volume, err := s.server.upload(ctx, pve.File{
				Content: "import", Name: prefix + ".ova", Size: info.Size(), SHA256: about.sum,
				Open: func() (io.ReadCloser, error) { return os.Open(from.OVA) },
			})
			for _, disk := range about.disks {
				disks = append(disks, volume+"/"+disk)
			}
			return disks, err
		},
	}, nil
}

// An archive is an OVA's SHA-256 sum, and its disks in order. The OVF in it is not read.
type archive struct {
	sum   string
	disks []string
}

func readOVA(path string) (*archive, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	a, sum := new(archive), sha256.New()
	for entries := tar.NewReader(io.TeeReader(f, sum)); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		switch {
		case err != nil:
			return nil, err
		case !strings.HasSuffix(entry.Name, ".vmdk"):
			continue
		case strings.ContainsAny(entry.Name, ",=/\n"):
			// The name becomes part of a drive's settings.
			return nil, fmt.Errorf("the name of its disk %q must have no comma, = or /", entry.Name)
		}
		a.disks = append(a.disks, entry.Name)
	}
	if _, err := io.Copy(sum, f); err != nil || a.disks == nil {
		return nil, cmp.Or(err, errors.New("it holds no .vmdk file"))
	}
	a.sum = fmt.Sprintf("%x", sum.Sum(nil))
	return a, nil
}

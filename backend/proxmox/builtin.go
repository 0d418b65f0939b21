package proxmox

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/ulikunitz/xz"

	"paddock/backend/proxmox/internal/pve"
)

// A builtIn is a distribution's cloud image. Its checksums are in the same folder.
type builtIn struct {
	folder, file, algorithm string
	// disk is the file in it, if it is an archive.
	disk string
}

var builtIns = map[string]builtIn{
	"ubuntu24.04": {"https://cloud-images.ubuntu.com/noble/current", "noble-server-cloudimg-amd64.ova", "sha256", "ubuntu-noble-24.04-cloudimg.vmdk"},
	"debian13":    {"https://cloud.debian.org/images/cloud/trixie/latest", "debian-13-genericcloud-amd64.qcow2", "sha512", ""},
	"kali2025.4":  {"https://kali.download/cloud-images/kali-2025.4", "kali-linux-2025.4-cloud-genericcloud-amd64.tar.xz", "sha256", "disk.raw"},
}

//go:embed user-data.yaml
var userData []byte

// sealScript waits for cloud-init, whose code 2 means only warnings. Each clone then
// gets an identity of its own, and does not look for cloud-init's data.
const sealScript = `cloud-init status --wait --long >&2; [ $? != 1 ] || exit 1
	mkdir -p /etc/cloud && touch /etc/cloud/cloud-init.disabled && rm -f /etc/netplan/50-cloud-init.yaml /etc/network/interfaces.d/50-cloud-init &&
	: >/etc/machine-id && sync`

func (s *sandbox) builtInRecipe(name string) *recipe {
	image := builtIns[name]
	if s.settings.Mirror != "" {
		image.folder = strings.TrimSuffix(s.settings.Mirror, "/") + "/" + name
	}
	return &recipe{
		tag: ownTag + "-builtin-" + name, otherTag: "builtin-" + name, name: name, bus: "scsi",
		seed: map[string][]byte{"user-data": userData, "meta-data": []byte("instance-id: paddock\nlocal-hostname: sandbox\n")},
		fetch: func(ctx context.Context, prefix string) ([]string, error) {
			volume, err := image.fetch(ctx, s.server, prefix)
			if err != nil {
				err = fmt.Errorf("fetching %s: %w", image.file, err)
			}
			return []string{volume}, err
		},
	}
}

// fetch has the server download the image and check its sum. What the server cannot unpack comes by way of this machine.
func (b builtIn) fetch(ctx context.Context, v *server, prefix string) (volume string, err error) {
	sum, err := b.publishedSum(ctx)
	if err != nil {
		return "", err
	} else if strings.HasSuffix(b.file, ".tar.xz") {
		return b.relay(ctx, v, prefix, sum)
	}
	name := prefix + path.Ext(b.file)
	return path.Join(v.volume("import", name), b.disk), v.api.Task(ctx, http.MethodPost, v.storage()+"/download-url", pve.Params{
		"content": "import", "filename": name, "url": b.folder + "/" + b.file, "checksum": sum, "checksum-algorithm": b.algorithm,
	})
}

func (b builtIn) download(ctx context.Context, file string, to io.Writer, limit int64) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, b.folder+"/"+file, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return fmt.Errorf("%w; without the internet, set PADDOCK_PROXMOX_MIRROR", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s has the status %d", request.URL.Redacted(), response.StatusCode)
	}
	_, err = io.Copy(to, io.LimitReader(response.Body, limit))
	return err
}

func (b builtIn) publishedSum(ctx context.Context) (string, error) {
	var sums strings.Builder
	list := strings.ToUpper(b.algorithm) + "SUMS"
	if err := b.download(ctx, list, &sums, 1<<20); err != nil {
		return "", err
	}
	for line := range strings.Lines(sums.String()) {
		if words := strings.Fields(line); len(words) == 2 && strings.TrimPrefix(words[1], "*") == b.file {
			return words[0], nil
		}
	}
	return "", fmt.Errorf("%s beside it does not list it", list)
}

func (b builtIn) relay(ctx context.Context, v *server, prefix, sum string) (string, error) {
	packed, err := os.CreateTemp("", "paddock-")
	if err != nil {
		return "", err
	}
	defer packed.Close()
	_ = os.Remove(packed.Name())
	got := sha256.New()
	const limit = 8 << 30
	if err := b.download(ctx, b.file, io.MultiWriter(packed, got), limit); err != nil {
		return "", err
	} else if have := fmt.Sprintf("%x", got.Sum(nil)); have != sum {
		return "", fmt.Errorf("checksum mismatch: it has %s, and %.64s is published", have, sum)
	}
	disk := pve.File{Content: "import", Name: prefix + ".raw"}
	disk.Open = func() (io.ReadCloser, error) {
		plain, err := xz.NewReader(bufio.NewReader(io.NewSectionReader(packed, 0, limit)))
		for entries := tar.NewReader(plain); err == nil; {
			var entry *tar.Header
			if entry, err = entries.Next(); err == nil && path.Ext(entry.Name) == path.Ext(b.disk) {
				disk.Size = entry.Size
				return io.NopCloser(entries), nil
			}
		}
		return nil, fmt.Errorf("looking for %s in it: %w", b.disk, err)
	}
	if _, err := disk.Open(); err != nil {
		return "", err
	}
	return v.upload(ctx, disk)
}

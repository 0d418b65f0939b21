package kubernetes

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path"
	"path/filepath"
	"strings"

	core "k8s.io/api/core/v1"

	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/control"
	"paddock/internal/guest/tarcopy"
	"paddock/spec"
)

// maxBind bounds a bind mount, which is copied to every sample's pod.
const maxBind = 16 << 20

// A file is one that the helper puts in place for a box: a secret or config, the
// copy of a bind mount's source, or /etc/hosts.
type file struct {
	spec.File
	source string
	hosts  bool

	name string
	// owned says that its owner matters, which only root can set.
	owned bool
}

// furnish returns the tar archive that a box's helper needs, now that every pod has its address.
func (s *sandbox) furnish(b *spec.Box, made *blueprint) ([]byte, error) {
	if made.files == nil && s.spec.Exit(b) == nil {
		return nil, nil
	}
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	write := func(name string, f spec.File) {
		_ = archive.WriteHeader(&tar.Header{Name: name[1:], Size: int64(len(f.Content)), Mode: int64(f.Mode), Uid: f.UID, Gid: f.GID})
		_, _ = archive.Write(f.Content)
	}
	for _, f := range made.files {
		switch name := path.Join(filesFolder, f.name); {
		case f.hosts:
			write(name, s.hosts(b))
		case f.source == "":
			write(name, f.File)
		default:
			if err := copyTree(archive, f.source, name[1:]); err != nil {
				return nil, s.refuse(b.Key("volumes"), "%v", err)
			}
		}
	}
	if s.spec.Exit(b) != nil {
		words := []string{netip.AddrPortFrom(s.gatewayPlace.address(), control.Port).String(), s.gateway.tokens[b.Name], made.status().HostIP}
		for _, other := range neighbours(s.spec, b) {
			words = append(words, s.boxes[other.Name].address().String())
		}
		write(linkFile, spec.File{Mode: 0o644, Content: []byte(strings.Join(words, " "))})
	}
	err := archive.Close()
	return buffer.Bytes(), err
}

func (b *blueprint) status() core.PodStatus {
	state, _, _ := b.pod.latest()
	return state.Status
}

func (b *blueprint) address() netip.Addr {
	address, _ := netip.ParseAddr(b.status().PodIP)
	return address
}

// hosts names the box's neighbours, and no other sample's.
func (s *sandbox) hosts(b *spec.Box) spec.File {
	// A pod has one address for all its networks.
	one, layouts := container.Layout{Boxes: map[string]netip.Addr{}}, map[string]container.Layout{}
	for name, made := range s.boxes {
		one.Boxes[name] = made.address()
	}
	for _, n := range s.spec.Networks {
		layouts[n.Name] = one
	}
	peers := append(container.Peers(s.spec, b, layouts), spec.Host{Name: hostname(b), Address: one.Boxes[b.Name].String()})
	return container.NameFiles(b, hostname(b), peers)[1]
}

// copyTree adds a file or folder of this machine's to an archive, under another name.
func copyTree(to *tar.Writer, source, name string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return fmt.Errorf("there is nothing to mount; check the path (%w)", err)
	}
	packed, w := io.Pipe()
	defer packed.Close()
	go func() { w.CloseWithError(tarcopy.Pack(w, source)) }()
	for from, total := tar.NewReader(packed), int64(0); ; {
		h, err := from.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		} else if total += h.Size + 512; total > maxBind {
			return fmt.Errorf("%s is copied to each pod, and holds more than %d MiB; put it in the image", source, maxBind>>20)
		}
		_, below, _ := strings.Cut(h.Name, "/")
		h.Name, h.Format = path.Join(name, below), tar.FormatGNU
		if err := to.WriteHeader(h); err != nil {
			return err
		} else if _, err := io.Copy(to, from); err != nil {
			return err
		}
	}
}

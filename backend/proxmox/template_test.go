package proxmox

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/ulikunitz/xz"

	"paddock"
	"paddock/spec"
)

func madeFrom(source spec.Machine) *spec.Spec {
	s := machineOn()
	s.Boxes[0].Machine = &source
	return s
}

// madeOnce prepares s in two runs at once, starts it, and in the end removes the one template that they made.
func madeOnce(t *testing.T, options Options, s *spec.Spec, tag string) (*rig, *paddock.Sandbox) {
	v := operator()
	templates := func() (ids []int) {
		all, err := v.list(background)
		must(t, err)
		for _, l := range all {
			if strings.HasPrefix(l.Tags, tag) {
				ids = append(ids, int(l.ID))
			}
		}
		return ids
	}
	t.Cleanup(func() {
		for _, id := range templates() {
			must(t, v.api.Task(background, http.MethodDelete, v.vm(id), nil))
		}
	})
	rigs := []*rig{newRig(t, options), newRig(t, options)}
	var both sync.WaitGroup
	for _, r := range rigs {
		both.Go(func() { says(t, r.run.Prepare(t.Context(), s, paddock.OpenOptions{}), "<nil>") })
	}
	both.Wait()
	want(t, "templates", len(templates()), 1)
	files, err := v.files(t.Context(), "import")
	must(t, err)
	want(t, "imports left", len(files), 0)
	return rigs[0], rigs[0].open(s)
}

func TestAnOVA(t *testing.T) {
	onStandIn(t, Options{})
	dir := t.TempDir()
	pack := exec.Command("sh", "-ec", `qemu-img convert -O vmdk "$0" disk.vmdk; echo '<Envelope/>' >vm.ovf; tar cf vm.ova vm.ovf disk.vmdk; rm disk.vmdk`, os.Getenv("PADDOCK_LAB_DISK"))
	pack.Dir = dir
	must(t, pack.Run())
	r, s := madeOnce(t, Options{}, madeFrom(spec.Machine{OVA: filepath.Join(dir, "vm.ova")}), "paddock-ova-")
	want(t, "a command", r.sh(s, "echo hello"), "hello")
	_, err := r.try(madeFrom(spec.Machine{OVA: filepath.Join(dir, "vm.ovf")}))
	says(t, err, "is not an OVA")
}

func TestABuiltInImage(t *testing.T) {
	onStandIn(t, Options{})
	disk, err := os.Open(os.Getenv("PADDOCK_LAB_DISK"))
	must(t, err)
	defer disk.Close()
	sum := sha512.New()
	_, err = io.Copy(sum, disk)
	must(t, err)
	var tampered atomic.Bool
	l, err := net.Listen("tcp", os.Getenv("PADDOCK_LAB_HOST")+":0")
	must(t, err)
	mirror := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "SUMS"):
			fmt.Fprintf(w, "%x  %s\n%.32x *%s\n", sum.Sum(nil), builtIns["debian13"].file, sum.Sum(nil), builtIns["kali2025.4"].file)
		case tampered.Load():
			fmt.Fprintln(w, "something else")
		default:
			http.ServeFile(w, r, disk.Name())
		}
	})}
	go func() { _ = mirror.Serve(l) }()
	defer mirror.Close()
	options := Options{Mirror: "http://" + l.Addr().String()}

	tampered.Store(true)
	for _, name := range []string{"debian13", "kali2025.4"} {
		newRig(t, options).failsCleanly(madeFrom(spec.Machine{BuiltIn: name}), "ours", "checksum mismatch")
	}
	tampered.Store(false)
	r, s := madeOnce(t, options, madeFrom(spec.Machine{BuiltIn: "debian13"}), "paddock-builtin-")
	want(t, "after its first boot", r.sh(s, "ls /etc/cloud/*.disabled /sys/class/net | xargs"), "/etc/cloud/cloud-init.disabled /sys/class/net: lo")
}

func TestAnImageThatIsUnpackedHere(t *testing.T) {
	r, image := newRig(t, Options{}), builtIns["kali2025.4"]
	var packed bytes.Buffer
	squeezer, err := xz.NewWriter(&packed)
	must(t, err)
	entries := tar.NewWriter(squeezer)
	must(t, entries.AddFS(fstest.MapFS{"README": {Data: []byte("first")}, image.disk: {Data: make([]byte, 1<<20)}}))
	must(t, errors.Join(entries.Close(), squeezer.Close()))
	mirror := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		image.file: {Data: packed.Bytes()}, "SHA256SUMS": {Data: fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(packed.Bytes()), image.file)},
	}))
	defer mirror.Close()
	image.folder = mirror.URL
	own := mark{r.run.ID(), "source"}
	id, err := image.fetch(t.Context(), r.server, own.tag())
	must(t, err)
	files, err := r.server.files(t.Context(), "import")
	want(t, "the disk is on the server", slices.Contains(files, volume{id, 1 << 20}), true)
	must(t, errors.Join(err, r.server.removeFiles(t.Context(), own)))
}

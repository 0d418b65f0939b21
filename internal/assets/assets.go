// Package assets holds the programs that are built into Paddock: the guest and
// the gateway for each architecture, and gVisor for this one.
package assets

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/gofrs/flock"
	"github.com/klauspost/compress/gzip"
)

//go:embed files
var files embed.FS

var errMissing = errors.New(`this program was built without the guest and gVisor; run "make assets" in Paddock's source, and build again`)

const gvisorFolder = "gvisor/" + runtime.GOARCH + "/"

func open(name string) (fs.File, error) {
	if f, err := files.Open("files/" + name + ".gz"); err == nil {
		return f, nil
	} else if f, err := gvisor.Open(gvisorFolder + name + ".gz"); err == nil {
		return f, nil
	}
	return nil, errMissing
}

func unpack(name string) ([]byte, error) {
	packed, err := open(name)
	if err != nil {
		return nil, err
	}
	defer packed.Close()
	r, err := gzip.NewReader(packed)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

// Guest returns the guest program for linux on arch, or for Windows if that is "windows-amd64".
func Guest(arch string) ([]byte, error) { return unpack("guest-" + arch) }

// Gateway returns the program that guards a Docker engine's networks, for linux on arch.
func Gateway(arch string) ([]byte, error) { return unpack("gateway-" + arch) }

// Packed returns the "guest" or the "gateway" as a gzip file, and as it unpacks.
func Packed(name, arch string) (packed, plain []byte, err error) {
	if plain, err = unpack(name + "-" + arch); err == nil {
		packed, err = files.ReadFile("files/" + name + "-" + arch + ".gz")
	}
	return packed, plain, err
}

// GVisorVersion is the version of the gVisor module that was built in, if any was.
func GVisorVersion() string {
	version, _ := gvisor.ReadFile(gvisorFolder + "version")
	return string(bytes.TrimSpace(version))
}

// Paths below the folder that Install returns.
const (
	Runsc         = "runsc"
	SidecarFolder = "gvisor-bin"
	GuestFolder   = "guest"
	GuestName     = "paddock-guest"
)

var programs = []struct {
	asset, path string
	mode        fs.FileMode
}{
	{"runsc", Runsc, 0o755},
	{"gvisor_sentry", SidecarFolder + "/gvisor_sentry", 0o755},
	{"gvisor-sentry-prewarmer", SidecarFolder + "/gvisor-sentry-prewarmer", 0o755},
	{"runsc-fd-parking", SidecarFolder + "/runsc-fd-parking", 0o755},
	{"gvisor-proc-umounter", SidecarFolder + "/gvisor-proc-umounter", 0o755},
	// A program that its user cannot read is out of that user's debugger's
	// reach from its first instruction.
	{"guest-" + runtime.GOARCH, GuestFolder + "/" + GuestName, 0o111},
}

// fingerprint tells builds apart by the checksum and size that end each gzip file.
var fingerprint = sync.OnceValues(func() (string, error) {
	sum := sha256.New()
	for _, p := range programs {
		f, err := open(p.asset)
		if err != nil {
			return "", err
		}
		if _, err := f.(io.Seeker).Seek(-8, io.SeekEnd); err != nil {
			return "", err
		}
		if _, err := io.Copy(sum, f); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:8]), nil
})

// Install unpacks the programs below cache, once for each build, and returns their folder.
func Install(cache string) (string, error) {
	name, err := fingerprint()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "programs", name)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := install(dir); err != nil {
		return "", fmt.Errorf("unpacking gVisor: %w; set PADDOCK_CACHE_DIR to a folder of yours with 60 MB free", err)
	}
	return dir, nil
}

func install(dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(filepath.Dir(dir), "lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	staged := dir + ".new"
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	for _, p := range programs {
		if err := write(p.asset, filepath.Join(staged, p.path), p.mode); err != nil {
			return err
		}
	}
	return os.Rename(staged, dir)
}

func write(asset, path string, mode fs.FileMode) error {
	content, err := unpack(asset)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = f.Write(content)
	// The modes are set outright: other users need them, whatever the umask.
	return errors.Join(err, f.Chmod(mode), f.Sync(), f.Close(), os.Chmod(filepath.Dir(path), 0o755))
}

package assets

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/gofrs/flock"
)

// Paths below the directory that Install returns.
const (
	Runsc      = "runsc"
	SidecarDir = "gvisor-bin"
	GuestDir   = "guest"
	GuestName  = "paddock-guest"
)

var programs = []struct {
	asset, path string
	mode        fs.FileMode
}{
	{"runsc", Runsc, 0o755},
	{"gvisor_sentry", SidecarDir + "/gvisor_sentry", 0o755},
	{"gvisor-sentry-prewarmer", SidecarDir + "/gvisor-sentry-prewarmer", 0o755},
	{"runsc-fd-parking", SidecarDir + "/runsc-fd-parking", 0o755},
	{"gvisor-proc-umounter", SidecarDir + "/gvisor-proc-umounter", 0o755},
	// A program that its user cannot read is out of that user's debugger's
	// reach from its first instruction.
	{"guest-" + runtime.GOARCH, GuestDir + "/" + GuestName, 0o111},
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

// Install unpacks the programs below cache, once for each build, and returns their directory.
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

// install unpacks the programs beside dir and then renames them into place, so that dir is never incomplete.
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
		return nil // another process held the lock first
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
	defer f.Close()
	if _, err := f.Write(content); err != nil {
		return err
	}
	// The modes are set explicitly, because other users need them whatever the umask is.
	if err := f.Chmod(mode); err != nil {
		return err
	}
	if err := os.Chmod(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return f.Close()
}

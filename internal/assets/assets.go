// Package assets holds the programs that are built into Paddock: the guest and
// the gateway for each architecture, and gVisor for this one.
package assets

import (
	"bytes"
	"embed"
	"errors"
	"io"
	"io/fs"
	"runtime"

	"github.com/klauspost/compress/gzip"
)

//go:embed files
var files embed.FS

var errMissing = errors.New(
	`this program was built without the guest and gVisor; run "make assets" in Paddock's source, and build again`)

const gvisorDir = "gvisor/" + runtime.GOARCH + "/"

// open returns the gzip file of an asset.
func open(name string) (fs.File, error) {
	if f, err := files.Open("files/" + name + ".gz"); err == nil {
		return f, nil
	}
	if f, err := gvisor.Open(gvisorDir + name + ".gz"); err == nil {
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

// Gateway returns the program that filters a sandbox's networks from outside this process, for linux on arch.
func Gateway(arch string) ([]byte, error) { return unpack("gateway-" + arch) }

// Packed returns the "guest" or the "gateway" for arch, both as a gzip file and unpacked.
func Packed(name, arch string) (packed, plain []byte, err error) {
	asset := name + "-" + arch
	plain, err = unpack(asset)
	if err != nil {
		return nil, nil, err
	}
	packed, err = files.ReadFile("files/" + asset + ".gz")
	return packed, plain, err
}

// GVisorVersion is the version of the gVisor module that was built in, if any was.
func GVisorVersion() string {
	version, _ := gvisor.ReadFile(gvisorDir + "version")
	return string(bytes.TrimSpace(version))
}

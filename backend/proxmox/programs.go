package proxmox

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"paddock/backend/proxmox/internal/iso"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
)

// The programs that Paddock runs in VMs.
const (
	guestProgram   = "guest"
	gatewayProgram = "gateway"
)

// A platform says which build of the programs a kind of VM gets, and where Paddock's files are in it.
// Only root, or an administrator, can write to those directories. Their names end in a separator.
type platform struct {
	arch       string
	programDir string
	extension  string
	// partsDir is for input that comes in parts.
	partsDir string
}

var (
	linux   = platform{arch: "amd64", programDir: container.GuestDir + "/", partsDir: "/run/paddock/"}
	windows = platform{arch: "windows-amd64", programDir: `C:\Windows\paddock\`, extension: ".exe", partsDir: `C:\Windows\paddock\`}
)

// path returns where a program is in the VM.
func (p platform) path(program string) string {
	return p.programDir + "paddock-" + program + p.extension
}

// A programCD holds the programs for Linux. It stays on the server, for every run of the same build of Paddock.
type programCD struct {
	volumeID string
	label    string
	extents  map[string]extent // by program
}

// An extent is the sectors of one file on a CD.
type extent struct{ first, count int }

// programCD returns the CD of this build, and uploads it unless the server has it.
func (srv *server) programCD(ctx context.Context) (*programCD, error) {
	return srv.programCDs.Get(ctx, "", func() (*programCD, error) { return srv.ensureProgramCD(ctx) })
}

func (srv *server) ensureProgramCD(ctx context.Context) (*programCD, error) {
	guest, err := assets.Guest(linux.arch)
	if err != nil {
		return nil, err
	}
	gateway, err := assets.Gateway(linux.arch)
	if err != nil {
		return nil, err
	}
	sum := fmt.Sprintf("%.12x", sha256.Sum256(slices.Concat(guest, gateway)))
	name := "paddock-programs-" + sum
	cd := &programCD{volumeID: srv.volumeID("iso", name+".iso"), label: "PADDOCK_" + strings.ToUpper(sum), extents: map[string]extent{}}
	programs := map[string][]byte{guestProgram: guest, gatewayProgram: gateway}
	image, offsets := iso.Make(cd.label, programs)
	for program, content := range programs {
		cd.extents[program] = extent{first: offsets[program] / iso.SectorSize, count: iso.Sectors(len(content))}
	}

	uploaded, err := srv.listFiles(ctx, "iso")
	if err != nil {
		return nil, err
	}
	if !slices.Contains(uploaded, volume{VolID: cd.volumeID, Size: pve.Number(len(image))}) {
		if _, err := srv.uploadCD(ctx, name, image); err != nil {
			return nil, err
		}
	}
	return cd, nil
}

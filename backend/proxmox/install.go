package proxmox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"paddock/backend/proxmox/internal/iso"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/assets"
	"paddock/internal/backendkit/container"
)

const (
	guestProgram   = "guest"
	gatewayProgram = "gateway"
)

// A place is where our files are in a VM. Only root, or an administrator, can write there.
type place struct {
	// folder and parts end in a separator.
	folder, suffix, parts string
	arch                  string
}

var (
	linux   = place{folder: container.GuestFolder + "/", parts: "/run/paddock/", arch: "amd64"}
	windows = place{folder: `C:\Windows\paddock\`, suffix: ".exe", parts: `C:\Windows\paddock\`, arch: "windows-amd64"}
)

func (p place) path(program string) string { return p.folder + "paddock-" + program + p.suffix }

// A disc holds the programs for Linux. It stays on the server, for every run of this build.
type disc struct {
	volume, label string
	// sectors has each program's first, and its count.
	sectors map[string][2]int
}

func (v *server) programDisc(ctx context.Context) (*disc, error) {
	return v.programs.Get(ctx, "", func() (*disc, error) {
		guest, err := assets.Guest(linux.arch)
		gateway, otherErr := assets.Gateway(linux.arch)
		if err = errors.Join(err, otherErr); err != nil {
			return nil, err
		}
		sum := fmt.Sprintf("%.12x", sha256.Sum256(slices.Concat(guest, gateway)))
		files, name := map[string][]byte{guestProgram: guest, gatewayProgram: gateway}, "paddock-programs-"+sum
		d := &disc{volume: v.volume("iso", name+".iso"), label: "PADDOCK_" + strings.ToUpper(sum), sectors: map[string][2]int{}}
		image, offsets := iso.Make(d.label, files)
		for program, content := range files {
			d.sectors[program] = [2]int{offsets[program] / iso.Sector, (len(content) + iso.Sector - 1) / iso.Sector}
		}
		have, err := v.files(ctx, "iso")
		if err == nil && !slices.Contains(have, volume{d.volume, pve.Number(len(image))}) {
			_, err = v.uploadCD(ctx, name, image)
		}
		return d, err
	})
}

// newAgent chooses a drive on the bus of the VM's disk, for which its system is sure to have a driver.
func (m *machine) newAgent(ctx context.Context, c config) (a *agent, err error) {
	a = &agent{machine: m, place: linux, driving: semaphore.NewWeighted(1), repairs: semaphore.NewWeighted(1)}
	a.pace.Store(int64(20 * time.Millisecond))
	bus, slots := "sata", 6
	if diskBus(c) == "scsi" {
		bus, slots = "scsi", 7
	}
	for slot := range slots {
		if key := bus + strconv.Itoa(slot); c[key] == nil || strings.HasPrefix(c.text(key), "none,") {
			a.drive = key
		}
	}
	if a.drive == "" {
		return nil, fmt.Errorf("its template has no free %s slot for a CD drive", bus)
	} else if m.windows {
		a.place = windows
		return a, nil
	}
	a.program, err = m.server.programDisc(ctx)
	return a, err
}

func (a *agent) firstDisc() string {
	if a.program == nil {
		return "none"
	}
	return a.program.volume
}

// The scripts take the program's path and the folder for parts. After a lost reply two
// may run at once. Zeros after a program do no harm.
const (
	prepareScript = `umask 022; mkdir -p "${1%/*}" "$2" && chmod 700 "$2" || exit; umount "${1%/*}" 2>/dev/null; `
	finishScript  = ` && chmod 755 "$1.$$" && mv -f "$1.$$" "$1"`
	discScript    = prepareScript + `for drive in /dev/sr*; do
		if [ "$(dd if="$drive" bs=8 skip=$3 count=4 2>/dev/null)" = "$4" ]; then dd if="$drive" of="$1.$$" bs=2048 skip=$5 count=$6` + finishScript + `; exit; fi
	done; exit 75`
	joinScript = `i=0; while [ $i -lt $4 ]; do cat "$3$i" || exit; i=$((i + 1)); done >"$1.$$"` + finishScript
)

// install puts a program in the VM: from the disc if the guest sees that, and otherwise in parts.
func (a *agent) install(ctx context.Context, program string) error {
	if a.repairs.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer a.repairs.Release(1)
	err := a.copyProgram(ctx, program)
	if err == nil && !a.windows && program == guestProgram {
		_, err = a.insist(ctx, linux.path(guestProgram), "protect", container.GuestFolder)
	}
	switch {
	case err == nil, pve.Away(err), pve.Status(err) == http.StatusForbidden, ctx.Err() != nil:
		return err
	case a.windows:
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return fmt.Errorf("%w: %w; it must be Linux on amd64, with sh, coreutils and an agent that allows guest-exec, or have os_type set", errDamaged, err)
}

func (a *agent) copyProgram(ctx context.Context, program string) error {
	path, prefix := a.place.path(program), a.place.parts+program
	shell := func(script string, args ...string) error {
		_, err := a.insist(ctx, append([]string{"sh", "-c", script, "sh", path, a.place.parts}, args...)...)
		return err
	}
	if a.windows {
		_, _ = a.insist(ctx, "cmd.exe", "/c", "mkdir", windows.folder) // it may be there
	} else if d := a.program; shell(discScript, strconv.Itoa(iso.LabelAt/8), d.label, strconv.Itoa(d.sectors[program][0]), strconv.Itoa(d.sectors[program][1])) == nil {
		return nil
	} else if err := shell(prepareScript + "true"); err != nil {
		return err
	}
	_, content, err := assets.Packed(program, a.place.arch)
	if err != nil {
		return err
	}
	count, err := a.writeParts(ctx, prefix, content)
	if err != nil {
		return err
	} else if !a.windows {
		return shell(joinScript, prefix, strconv.Itoa(count))
	}
	var parts []string
	for i := range count {
		parts = append(parts, prefix+strconv.Itoa(i))
	}
	_, err = a.insist(ctx, "cmd.exe", "/c", "copy", "/b", "/y", strings.Join(parts, "+"), path)
	return err
}

package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"paddock/backend"
	"paddock/backend/proxmox/internal/iso"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/run/state"
	"paddock/spec"
)

// A recipe says how to make a template.
type recipe struct {
	// tag is the template's. otherTag is what the Proxmox plugin for Inspect gives the same.
	tag, otherTag string
	name          string
	bus           string
	// fetch puts the disks in the server's storage under names that start with prefix, and returns their volumes.
	fetch func(ctx context.Context, prefix string) ([]string, error)
	// seed, if it is set, has cloud-init's files for a first boot.
	seed map[string][]byte
}

// buildTime bounds a first boot, which installs packages.
const buildTime = 45 * time.Minute

// obtain returns the recipe's templates. If there is none it makes one, or waits
// for the run that is doing so. A build is a run of its own, whose id follows
// from the recipe, so its lease is also a lock and what a dead one left is removed.
func (s *sandbox) obtain(ctx context.Context, r *recipe) ([]int, error) {
	v, run, holder := s.server, mark{run: r.tag}.short(12, ""), state.NewID()
	for begun := time.Now(); ; {
		ids, err := v.tagged(ctx, r.tag)
		if len(ids) == 0 && err == nil && r.otherTag != "" {
			ids, err = v.tagged(ctx, inspectTag, r.otherTag)
		}
		if len(ids) > 0 || err != nil {
			return ids, err
		} else if err := ignoreExisting(v.writeLease(ctx, http.MethodPost, run, holder)); err != nil {
			return nil, err
		}
		pools, err := pve.Get[[]pool](ctx, v.api, "/pools", nil)
		if err != nil {
			return nil, err
		} else if slices.ContainsFunc(pools, func(p pool) bool { return mark{run, holder}.covers(p.Comment) }) {
			if err := s.buildAs(ctx, mark{run, holder}, r); err != nil {
				return nil, fmt.Errorf("making a template of %s: %w", r.name, explain(err))
			}
			continue
		}
		s.notify(backend.Notice{Kind: backend.Waiting, Text: fmt.Sprintf("another run is making a template of %s", r.name)})
		if v.reap(ctx, s.notify); !pve.Sleep(ctx, time.Second) || !pve.Pause(ctx, begun) {
			return nil, context.Cause(ctx)
		}
	}
}

func (s *sandbox) buildAs(ctx context.Context, own mark, r *recipe) (err error) {
	v := s.server
	defer func() {
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), outage)
		defer cancel()
		err = errors.Join(err, v.sweep(cleanup, own.run, []string{own.zone()}))
	}()
	dir, err := os.MkdirTemp("", "paddock-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := v.hold(ctx, own.run, s.notify); err != nil {
		return err
	} else if ids, err := v.tagged(ctx, r.tag); len(ids) > 0 || err != nil {
		return err // the last holder has just finished
	}
	s.notify(backend.Notice{Kind: backend.Info, Text: fmt.Sprintf("making a template of %s on the Proxmox instance %s; this is done once", r.name, v.ID)})
	// The files are the run's and not the sandbox's, which may have to step back and try again.
	files := mark{own.run, "source"}.tag()
	disks, err := r.fetch(ctx, files)
	if err != nil {
		return err
	}
	builder := &plan{proxmox: s.proxmox, settings: s.settings, servers: []*server{v}, spec: &spec.Spec{Boxes: []spec.Box{{
		Name: ownTag + "-" + r.name, Machine: &spec.Machine{NoAgent: r.seed == nil}, Limits: spec.Limits{CPUs: 1, Memory: 1 << 30},
	}}}}
	builder.build = pve.Params{"ostype": "l26", "cpu": "host", "scsihw": "virtio-scsi-single", "boot": "order=" + r.bus + "0"}
	for i, disk := range disks {
		builder.build[r.bus+strconv.Itoa(i)] = v.ImageStorage + ":0,import-from=" + disk + ",cache=writeback"
	}
	if r.seed != nil {
		image, _ := iso.Make("CIDATA", r.seed)
		seed, err := v.uploadCD(ctx, files, image)
		if err != nil {
			return err
		}
		// Cloud images expect a serial port.
		builder.build["scsi1"], builder.build["serial0"] = seed+",media=cdrom", "socket"
		builder.spec.Networks = []spec.Network{{Name: "build", Open: true}}
		builder.spec.Boxes[0].Networks = []spec.Attachment{{Network: "build"}}
	}
	built, err := builder.create(ctx, backend.Owner{Run: own.run, Dir: dir}, own.sandbox, s.notify)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, built.Remove(context.WithoutCancel(ctx))) }()
	m := built.machines[0]
	if r.seed != nil {
		if err := m.firstBoot(ctx); err != nil {
			return err
		}
	}
	if err := v.api.Task(ctx, http.MethodPost, m.path()+"/template", nil); err != nil {
		return err
	}
	// Only with this does it stop being the run's.
	return m.set(ctx, pve.Params{"tags": r.tag, "description": "Made by Paddock, which makes it again if it is deleted."})
}

// firstBoot lets cloud-init finish, and leaves the VM stopped and without what only the build needed.
func (m *machine) firstBoot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, buildTime)
	defer cancel()
	if err := m.powerOn(ctx); err != nil {
		return err
	} else if err := m.agent.await(ctx, buildTime); err != nil {
		return fmt.Errorf("%w; the first boot installs it, and needs the internet", err)
	}
	for {
		result, err := m.agent.run(ctx, "", "sh", "-c", sealScript)
		if failure := result.failure(); failure != nil {
			return fmt.Errorf("cloud-init failed: %w", failure)
		} else if err == nil {
			break
		} else if !pve.Sleep(ctx, 2*time.Second) { // an upgrade restarts the agent
			return err
		}
	}
	if err := m.server.api.Task(ctx, http.MethodPost, m.path()+"/status/shutdown", pve.Params{"timeout": 300}); err != nil {
		return err
	} else if err := m.server.removeRules(ctx, m.path(), m.sandbox.mark); err != nil {
		return err
	}
	return m.set(ctx, pve.Params{"delete": strings.Join([]string{"net0", "scsi1", m.agent.drive}, ",")})
}

package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
)

const (
	// unfinishedVMTimeout is how long a sweep waits for VMs that are still being created.
	unfinishedVMTimeout = 30 * time.Second
	maxParallelDestroys = 8
)

// recordDir returns the directory that has an empty file for each sandbox that a run may have on this server.
func (srv *server) recordDir(owner backend.Owner) string {
	return filepath.Join(owner.Dir, url.QueryEscape(fmt.Sprintf("%s %d %s", srv.Host, srv.Port, srv.Node)))
}

// Sweep implements backend.Backend. It visits only the servers that the run has records for.
func (p *proxmox) Sweep(ctx context.Context, owner backend.Owner) error {
	entries, err := os.ReadDir(owner.Dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if len(entries) == 0 {
		return err
	}
	settings, err := p.settings()
	if err != nil {
		return err
	}
	var failures []error
	for _, entry := range entries {
		dir := filepath.Join(owner.Dir, entry.Name())
		i := slices.IndexFunc(settings.servers, func(srv *server) bool { return srv.recordDir(owner) == dir })
		if i < 0 {
			where, _ := url.QueryUnescape(entry.Name())
			failures = append(failures,
				fmt.Errorf("it used the Proxmox host, port and node %q; name that instance in the environment again", where))
			continue
		}
		failures = append(failures, settings.servers[i].sweepRecorded(ctx, owner))
	}
	return errors.Join(failures...)
}

// sweepRecorded is sweepRun for a run of this machine, whose records also give the zones that have no VNet.
func (srv *server) sweepRecorded(ctx context.Context, owner backend.Owner) error {
	// What has a mark is removed even if the records cannot be read.
	records, readErr := os.ReadDir(srv.recordDir(owner))
	var zones []string
	for _, record := range records {
		zones = append(zones, mark{run: owner.Run, sandbox: record.Name()}.zoneID())
	}
	sweepErr := srv.sweepRun(ctx, owner.Run, zones)
	if err := errors.Join(readErr, sweepErr); err != nil {
		return fmt.Errorf("on the Proxmox instance %s: %w", srv, err)
	}
	return nil
}

// sweepRun removes all that a run has on the server, and the zones given. The lease goes last.
func (srv *server) sweepRun(ctx context.Context, run string, zones []string) error {
	heldHere := srv.releaseLease(run)
	if !heldHere {
		if err := srv.awaitUnfinishedVMs(ctx); err != nil {
			return err
		}
	}
	if err := srv.removeMarked(ctx, mark{run: run}, zones); err != nil {
		return err
	}
	return srv.deleteLease(ctx, run)
}

// awaitUnfinishedVMs waits a while for VMs that are being created, since one that
// a dead run began shows whose it is only once it is done. Giving up is no error.
func (srv *server) awaitUnfinishedVMs(ctx context.Context) error {
	unfinished := func(vm vmSummary) bool { return vm.Tags == "" && (vm.Lock == "clone" || vm.Lock == "create") }
	poll := pve.StartPoll()
	for poll.Elapsed() < unfinishedVMTimeout {
		vms, err := srv.listVMs(ctx)
		if err != nil || !slices.ContainsFunc(vms, unfinished) {
			return err
		}
		if err := poll.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// removeMarked removes what has the mark, and the zones given. The rules that confine a VM stay as long as it does.
func (srv *server) removeMarked(ctx context.Context, m mark, zones []string) error {
	if err := srv.removeVMs(ctx, m); err != nil {
		return err
	}
	// Each of these is tried even if another fails.
	networksErr := srv.removeNetworks(ctx, m, zones)
	rulesErr := srv.removeRules(ctx, srv.nodePath, m)
	filesErr := srv.removeFiles(ctx, m)
	return errors.Join(networksErr, rulesErr, filesErr)
}

func (srv *server) removeVMs(ctx context.Context, m mark) error {
	vms, err := srv.listVMs(ctx)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(maxParallelDestroys)
	for _, vm := range vms {
		// A name or a tag only makes a VM a candidate. Its description decides.
		if !strings.HasPrefix(vm.Name, m.tag()) && !strings.Contains(vm.Tags, m.tag()) {
			continue
		}
		group.Go(func() error {
			if err := srv.destroyIfOwned(ctx, int(vm.ID), m); err != nil {
				return fmt.Errorf("VM %d: %w", vm.ID, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (srv *server) destroyIfOwned(ctx context.Context, id int, m mark) error {
	config, err := srv.readConfig(ctx, id)
	if err != nil || !m.ownsVM(config, id) {
		return ignoreNotFound(err)
	}
	if config["template"] == nil {
		err = srv.stopVM(ctx, id)
	}
	if err == nil {
		err = srv.api.Task(ctx, http.MethodDelete, srv.vmPath(id), pve.Params{"purge": true, "destroy-unreferenced-disks": true})
	}
	if pve.IsNotFound(err) {
		// What is missing may be the VM's storage, and not the VM.
		if _, configErr := srv.readConfig(ctx, id); pve.IsNotFound(configErr) {
			return nil
		}
	}
	return err
}

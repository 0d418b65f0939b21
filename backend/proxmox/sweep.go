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
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
)

// recordDir has an empty file for each sandbox that a run may have on this server.
func (v *server) recordDir(owner backend.Owner) string {
	return filepath.Join(owner.Dir, url.QueryEscape(fmt.Sprintf("%s %d %s", v.Host, v.Port, v.Node)))
}

func (p *proxmox) Sweep(ctx context.Context, owner backend.Owner) error {
	used, err := os.ReadDir(owner.Dir)
	if len(used) == 0 {
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		return err
	}
	settings, err := p.settings()
	if err != nil {
		return err
	}
	for _, folder := range used {
		dir := filepath.Join(owner.Dir, folder.Name())
		i := slices.IndexFunc(settings.servers, func(v *server) bool { return v.recordDir(owner) == dir })
		if where, _ := url.QueryUnescape(folder.Name()); i < 0 {
			err = errors.Join(err, fmt.Errorf("it used the Proxmox host, port and node %q; name that instance in the environment again", where))
			continue
		}
		records, readErr := os.ReadDir(dir)
		var zones []string
		for _, r := range records {
			zones = append(zones, mark{owner.Run, r.Name()}.zone())
		}
		if sweepErr := errors.Join(readErr, settings.servers[i].sweep(ctx, owner.Run, zones)); sweepErr != nil {
			err = errors.Join(err, fmt.Errorf("on the Proxmox instance %s: %w", settings.servers[i], sweepErr))
		}
	}
	return err
}

// sweep removes all that a run has on the server, and its lease last.
func (v *server) sweep(ctx context.Context, run string, zones []string) error {
	// A clone that a dead run began shows whose it is only once it is done.
	for ours, begun := v.release(run), time.Now(); !ours && time.Since(begun) < 30*time.Second; {
		all, err := v.list(ctx)
		unknown := func(l listed) bool { return l.Tags == "" && (l.Lock == "clone" || l.Lock == "create") }
		if err != nil {
			return err
		} else if !slices.ContainsFunc(all, unknown) || !pve.Pause(ctx, begun) {
			break
		}
	}
	if err := v.remove(ctx, mark{run: run}, zones); err != nil {
		return err
	}
	return ignoreMissing(v.api.Do(ctx, http.MethodDelete, "/pools", pve.Params{"poolid": v.leasePool(run)}, nil))
}

// remove removes what has the mark. The rules that confine a VM stay as long as it does.
func (v *server) remove(ctx context.Context, m mark, zones []string) error {
	all, err := v.list(ctx)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(8)
	for _, l := range all {
		if id := int(l.ID); strings.HasPrefix(l.Name, m.tag()) || strings.Contains(l.Tags, m.tag()) {
			group.Go(func() error {
				if err := v.destroy(ctx, id, m); err != nil {
					return fmt.Errorf("VM %d: %w", id, err)
				}
				return nil
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return errors.Join(v.removeNetworks(ctx, m, zones), v.removeRules(ctx, v.node, m), v.removeFiles(ctx, m))
}

// owns goes by the description. That names the VM's id too, so an operator's copy is not taken for it.
func (m mark) owns(c config, id int) bool {
	_, more := parseMark(c.text("description"))
	return m.covers(c.text("description")) && len(more) > 0 && more[0] == strconv.Itoa(id)
}

func (v *server) destroy(ctx context.Context, id int, m mark) error {
	c, err := v.config(ctx, id)
	if err != nil || !m.owns(c, id) {
		return ignoreMissing(err)
	}
	if c["template"] == nil {
		err = v.stop(ctx, id)
	}
	if err == nil {
		err = v.api.Task(ctx, http.MethodDelete, v.vm(id), pve.Params{"purge": true, "destroy-unreferenced-disks": true})
	}
	if pve.Missing(err) {
		// What is missing may be its storage, and not the VM.
		if _, again := v.config(ctx, id); pve.Missing(again) {
			return nil
		}
	}
	return err
}

func (v *server) stop(ctx context.Context, id int) error {
	if err := v.api.Task(ctx, http.MethodPost, v.vm(id)+"/status/stop", nil); !pve.Says(err, "not running") {
		return err
	}
	return nil
}

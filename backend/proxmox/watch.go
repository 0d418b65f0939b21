package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
)

const watchInterval = 2 * time.Second

// A watchList is the node's list of VMs, which all of a server's boxes share.
type watchList struct {
	sync.Mutex
	asked, answered time.Time
	running         map[int]bool
	err             error
}

// runs reports whether a VM was running a moment ago. It fails once the server has been away for too long.
func (v *server) runs(ctx context.Context, id int) (bool, error) {
	w := &v.watching
	w.Lock()
	defer w.Unlock()
	if time.Since(w.asked) > watchInterval/2 {
		if time.Since(w.asked) > outage/2 {
			w.answered = time.Now() // nobody has been asking
		}
		var all []listed
		if w.err = v.api.Once(ctx, http.MethodGet, v.node+"/qemu", nil, &all); w.err == nil {
			w.answered, w.running = time.Now(), map[int]bool{}
			for _, l := range all {
				w.running[int(l.ID)] = l.Status != "stopped"
			}
		}
		w.asked = time.Now()
	}
	if time.Since(w.answered) > outage {
		return false, fmt.Errorf("cannot reach the server for %s: %w", outage, w.err)
	}
	return w.running[id] || w.err != nil, nil
}

// watch waits for the VM to stop, and says who stopped it.
func (m *machine) watch(ctx context.Context, ended <-chan struct{}) (backend.Exit, error) {
	for {
		select {
		case <-ended:
			return backend.Exit{}, nil
		case <-ctx.Done():
			return backend.Exit{}, context.Cause(ctx)
		case <-time.After(watchInterval):
		}
		if runs, err := m.server.runs(ctx, m.id); err != nil {
			return backend.Exit{}, err
		} else if runs || !m.saving.TryLock() {
			continue
		}
		// The list may be from before the VM started.
		now, err := pve.Get[listed](ctx, m.server.api, m.path()+"/status/current", nil)
		if m.saving.Unlock(); now.Status == "stopped" {
			return m.whoStopped(ctx)
		} else if pve.Missing(err) {
			return backend.Exit{}, fmt.Errorf("VM %d has been deleted", m.id)
		}
	}
}

// whoStopped blames the box only if the server has neither stopped it nor restarted.
func (m *machine) whoStopped(ctx context.Context) (backend.Exit, error) {
	v := m.server
	tasks, err := pve.Get[[]struct{ Type string }](ctx, v.api, v.node+"/tasks", pve.Params{"vmid": m.id, "source": "all", "since": m.started.Unix() - 2})
	node, nodeErr := pve.Get[struct{ Uptime *pve.Number }](ctx, v.api, v.node+"/status", nil)
	if err = errors.Join(err, nodeErr); err != nil {
		return backend.Exit{}, err
	} else if node.Uptime != nil && int64(*node.Uptime)+5 < v.api.Now().Unix()-m.started.Unix() {
		return backend.Exit{}, errors.New("the node has restarted")
	}
	outside := slices.ContainsFunc(tasks, func(t struct{ Type string }) bool {
		return slices.Contains([]string{"qmstop", "qmshutdown", "qmsuspend", "qmreboot", "qmigrate", "qmdestroy", "hastop", "vzdump"}, t.Type)
	})
	return backend.Exit{PoweredOff: true, Outside: outside}, nil
}

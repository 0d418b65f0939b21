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

const (
	watchInterval = 2 * time.Second
	// clockSlackSeconds is how much earlier a search for tasks begins, since the server's clock is known only roughly.
	clockSlackSeconds = 2
	// uptimeSlackSeconds is how much younger than a VM the node may seem, before it counts as restarted.
	uptimeSlackSeconds = 5
)

// stoppingTasks are the kinds of task by which the server, or somebody who uses it, stops a VM.
var stoppingTasks = []string{"qmstop", "qmshutdown", "qmsuspend", "qmreboot", "qmigrate", "qmdestroy", "hastop", "vzdump"}

// A runningCache says which of a node's VMs run. All of a server's boxes share it, so that one request serves them all.
type runningCache struct {
	mu          sync.Mutex
	lastAttempt time.Time
	lastSuccess time.Time
	running     map[int]bool
	err         error // of the last attempt
}

// seemsRunning reports whether a VM was running a moment ago. While list fails every VM seems to run,
// until that has lasted too long and becomes an error.
func (c *runningCache) seemsRunning(id int, list func() ([]vmSummary, error)) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.lastAttempt) > watchInterval/2 {
		c.refreshLocked(list)
	}
	if time.Since(c.lastSuccess) > maxOutage {
		return false, fmt.Errorf("cannot reach the server for %s: %w", maxOutage, c.err)
	}
	return c.running[id] || c.err != nil, nil
}

func (c *runningCache) refreshLocked(list func() ([]vmSummary, error)) {
	if time.Since(c.lastAttempt) > maxOutage/2 {
		// Nobody has been asking, so the time without an answer was no outage.
		c.lastSuccess = time.Now()
	}
	var vms []vmSummary
	vms, c.err = list()
	c.lastAttempt = time.Now()
	if c.err != nil {
		return
	}
	c.lastSuccess = c.lastAttempt
	c.running = map[int]bool{}
	for _, vm := range vms {
		c.running[int(vm.ID)] = !vm.isStopped()
	}
}

// watch waits for the VM to stop, and says who stopped it. It returns the zero Exit if done is closed first.
func (m *machine) watch(ctx context.Context, done <-chan struct{}) (backend.Exit, error) {
	for {
		select {
		case <-done:
			return backend.Exit{}, nil
		case <-ctx.Done():
			return backend.Exit{}, context.Cause(ctx)
		case <-time.After(watchInterval):
		}
		stopped, err := m.hasStopped(ctx)
		if err != nil {
			return backend.Exit{}, err
		}
		if stopped {
			return m.attributeStop(ctx)
		}
	}
}

// hasStopped returns false when in doubt. It fails if the VM is deleted, or the server has been unreachable for too long.
func (m *machine) hasStopped(ctx context.Context) (bool, error) {
	srv := m.server
	running, err := srv.running.seemsRunning(m.id, func() ([]vmSummary, error) {
		var vms []vmSummary
		err := srv.api.Once(ctx, http.MethodGet, srv.nodePath+"/qemu", nil, &vms)
		return vms, err
	})
	if err != nil || running {
		return false, err
	}
	if !m.snapshotMu.TryLock() {
		return false, nil
	}
	defer m.snapshotMu.Unlock()
	// The cached list may be from before the VM started.
	current, err := pve.Get[vmSummary](ctx, srv.api, m.path()+"/status/current", nil)
	if pve.IsNotFound(err) {
		return false, fmt.Errorf("VM %d has been deleted", m.id)
	}
	return current.isStopped(), nil
}

// attributeStop blames the box for its VM's stop only if the server has neither stopped the VM nor restarted.
func (m *machine) attributeStop(ctx context.Context) (backend.Exit, error) {
	type task struct{ Type string }
	srv := m.server
	filter := pve.Params{"vmid": m.id, "source": "all", "since": m.startedAt.Unix() - clockSlackSeconds}
	tasks, tasksErr := pve.Get[[]task](ctx, srv.api, srv.nodePath+"/tasks", filter)
	node, nodeErr := pve.Get[struct{ Uptime *pve.Number }](ctx, srv.api, srv.nodePath+"/status", nil)
	if err := errors.Join(tasksErr, nodeErr); err != nil {
		return backend.Exit{}, err
	}
	vmAge := srv.api.Now().Unix() - m.startedAt.Unix()
	if node.Uptime != nil && int64(*node.Uptime)+uptimeSlackSeconds < vmAge {
		return backend.Exit{}, errors.New("the node has restarted")
	}
	outside := slices.ContainsFunc(tasks, func(t task) bool { return slices.Contains(stoppingTasks, t.Type) })
	return backend.Exit{PoweredOff: true, Outside: outside}, nil
}

package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"paddock/backend/proxmox/internal/pve"
)

// An applyBatcher lets sandboxes share one apply of the SDN changes, since each reloads the network of every node.
type applyBatcher struct {
	started atomic.Int64 // how many applies have started

	mu        sync.Mutex // held during an apply
	succeeded int64      // the number of the last apply that succeeded
}

// do calls apply, unless an apply that started after the call of do has succeeded in the meantime.
func (b *applyBatcher) do(apply func() error) error {
	startedBefore := b.started.Load()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.succeeded > startedBefore {
		return nil
	}
	number := b.started.Add(1)
	if err := apply(); err != nil {
		return err
	}
	b.succeeded = number
	return nil
}

const maxReloadAttempts = 5

// applySDN returns once the SDN changes made before the call are in force.
func (srv *server) applySDN(ctx context.Context) error {
	return srv.applies.do(func() error {
		var err error
		// A reload fails while another run's is under way.
		for range maxReloadAttempts {
			err = srv.reloadNetwork(ctx)
			if !pve.IsReloadBusy(err) {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("applying the SDN changes: %w", err)
		}
		return nil
	})
}

// reloadNetwork waits for the cluster's task and then for the node's, which the cluster's starts and does not wait for.
func (srv *server) reloadNetwork(ctx context.Context) error {
	since := srv.api.Now().Unix() - clockSlackSeconds
	if err := srv.api.Task(ctx, http.MethodPut, "/cluster/sdn", nil); err != nil {
		return err
	}
	filter := pve.Params{"typefilter": "srvreload", "source": "all", "since": since}
	tasks, err := pve.Get[[]struct{ UPID, ID string }](ctx, srv.api, srv.nodePath+"/tasks", filter)
	if err != nil {
		return err
	}
	// The newest task is first. It started after our changes, whoever asked for it.
	for _, task := range tasks {
		if task.ID == "networking" {
			return srv.api.WaitForTask(ctx, task.UPID)
		}
	}
	return nil
}

// checkNothingPending fails if the operator has prepared changes to the network, which an apply would put in force.
func (srv *server) checkNothingPending(ctx context.Context) error {
	pending := func(what string) error {
		return fmt.Errorf("%s has changes that are not applied, and making a network would apply them; apply or revert them first", what)
	}
	var network pve.Envelope[[]nodeInterface]
	if err := srv.api.Do(ctx, http.MethodGet, srv.nodePath+"/network", nil, &network); err != nil {
		return err
	}
	if network.Changes != "" {
		return pending("the node's network")
	}

	zones, err := pve.Get[[]struct{ Zone, State string }](ctx, srv.api, "/cluster/sdn/zones", pve.Params{"pending": true})
	if err != nil {
		return err
	}
	for _, z := range zones {
		if z.State != "" && !zoneIDPattern.MatchString(z.Zone) {
			return pending("the SDN zone " + z.Zone)
		}
	}

	vnets, err := srv.listVNets(ctx)
	if err != nil {
		return err
	}
	for _, n := range vnets {
		if anyRun.covers(n.Alias) {
			continue
		}
		subnets, err := srv.listSubnets(ctx, n.VNet, pve.Params{"pending": true})
		if err != nil {
			return err
		}
		if n.State != "" || slices.ContainsFunc(subnets, func(s sdnSubnet) bool { return s.State != "" }) {
			return pending("the VNet " + n.VNet)
		}
	}
	return nil
}

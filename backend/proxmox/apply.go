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

// An applier lets sandboxes share an apply, which reloads the network of every node.
type applier struct {
	turn  sync.Mutex
	begun atomic.Int64 // how many have begun
	done  int64        // the last that succeeded
}

// apply returns once the changes made before the call are in force.
func (v *server) apply(ctx context.Context) error {
	a := &v.applier
	before := a.begun.Load()
	a.turn.Lock()
	defer a.turn.Unlock()
	if a.done > before {
		return nil
	}
	number := a.begun.Add(1)
	var err error
	// A reload fails while another run's is under way.
	for range 5 {
		if err = v.reload(ctx); !pve.Says(err, "ifreload", "already running") {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("applying the SDN changes: %w", err)
	}
	a.done = number
	return nil
}

// reload also follows the node's own task, which the cluster's starts and does not wait for.
func (v *server) reload(ctx context.Context) error {
	since := v.api.Now().Unix() - 2
	if err := v.api.Task(ctx, http.MethodPut, "/cluster/sdn", nil); err != nil {
		return err
	}
	// The newest is first, and began after our changes, whoever asked for it.
	tasks, err := pve.Get[[]struct{ UPID, ID string }](ctx, v.api, v.node+"/tasks", pve.Params{"typefilter": "srvreload", "source": "all", "since": since})
	for _, t := range tasks {
		if t.ID == "networking" {
			return v.api.Follow(ctx, t.UPID)
		}
	}
	return err
}

// othersPending refuses to apply what an operator has prepared and not applied.
func (v *server) othersPending(ctx context.Context) error {
	refuse := func(what string) error {
		return fmt.Errorf("%s has changes that are not applied, and making a network would apply them; apply or revert them first", what)
	}
	var network pve.Envelope[[]nodeInterface]
	if err := v.api.Do(ctx, http.MethodGet, v.node+"/network", nil, &network); err != nil {
		return err
	} else if network.Changes != "" {
		return refuse("the node's network")
	}
	zones, err := pve.Get[[]struct{ Zone, State string }](ctx, v.api, "/cluster/sdn/zones", pve.Params{"pending": true})
	if err != nil {
		return err
	}
	for _, z := range zones {
		if z.State != "" && !zoneForm.MatchString(z.Zone) {
			return refuse("the SDN zone " + z.Zone)
		}
	}
	vnets, err := v.vnets(ctx)
	for _, n := range vnets {
		if (mark{}).covers(n.Alias) {
			continue
		}
		subnets, err := v.subnets(ctx, n.VNet, pve.Params{"pending": true})
		if err != nil {
			return err
		} else if n.State != "" || slices.ContainsFunc(subnets, func(n subnet) bool { return n.State != "" }) {
			return refuse("the VNet " + n.VNet)
		}
	}
	return err
}

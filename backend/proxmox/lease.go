package proxmox

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
)

// A lease is an empty resource pool, whose comment says until when a run counts
// as alive by the server's clock. Once that has passed, any other run removes
// what it owned.
type lease struct {
	turn sync.Mutex
	end  func() // nil until it has begun
}

// leasePool names the node too, since pools belong to the whole cluster.
func (v *server) leasePool(run string) string { return ownTag + "-" + run + "-" + v.Node }

func (v *server) writeLease(ctx context.Context, method, run, holder string) error {
	until := strconv.FormatInt(v.api.Now().Add(v.settings.Lease).Unix(), 10)
	return v.api.Do(ctx, method, "/pools", pve.Params{"poolid": v.leasePool(run), "comment": mark{run, holder}.text(until)}, nil)
}

// hold makes sure that the run has a lease, and keeps renewing it until release.
func (v *server) hold(ctx context.Context, run string, notify backend.Notify) error {
	v.mu.Lock()
	if v.leases[run] == nil {
		v.leases[run] = new(lease)
	}
	l := v.leases[run]
	v.mu.Unlock()
	l.turn.Lock()
	defer l.turn.Unlock()
	if l.end != nil {
		return nil
	}
	renew := func(ctx context.Context) error {
		err := v.writeLease(ctx, http.MethodPut, run, "lease")
		if pve.Missing(err) {
			return ignoreExisting(v.writeLease(ctx, http.MethodPost, run, "lease"))
		}
		return err
	}
	if err := renew(ctx); err != nil {
		return fmt.Errorf("recording the run's lease: %w", err)
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for pve.Sleep(life, v.settings.Lease/5) {
			_ = renew(life) // there are more tries before it runs out
		}
	})
	l.end = func() {
		cancel()
		renewing.Wait()
	}
	v.reap(ctx, notify)
	return nil
}

// release stops renewing a lease, and reports whether it was this process's.
func (v *server) release(run string) bool {
	v.mu.Lock()
	l := v.leases[run]
	delete(v.leases, run)
	v.mu.Unlock()
	if l != nil && l.end != nil {
		l.end()
	}
	return l != nil
}

type pool struct{ PoolID, Comment string }

// reap removes what belongs to runs whose lease has run out. A failure there is not this run's.
func (v *server) reap(ctx context.Context, notify backend.Notify) {
	pools, _ := pve.Get[[]pool](ctx, v.api, "/pools", nil)
	for _, p := range pools {
		owner, more := parseMark(p.Comment)
		until, err := strconv.ParseInt(strings.Join(more, " "), 10, 64)
		v.mu.Lock()
		ours := v.leases[owner.run] != nil
		v.mu.Unlock()
		if err != nil || ours || p.PoolID != v.leasePool(owner.run) || v.api.Now().Unix() <= until {
			continue
		}
		notice := backend.Notice{Kind: backend.Info, Text: fmt.Sprintf("removed what run %s left on the Proxmox instance %s", owner.run, v.ID)}
		if err := v.sweep(ctx, owner.run, nil); err != nil {
			notice = backend.Notice{Kind: backend.Warning, Text: fmt.Sprintf("run %s has died, and not all that it left can be removed: %v", owner.run, err)}
		}
		notify(notice)
	}
}

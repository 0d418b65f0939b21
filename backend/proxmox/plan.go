package proxmox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/gateway/topology"
	"paddock/spec"
)

type plan struct {
	*proxmox
	settings *settings
	spec     *spec.Spec
	servers  []*server
	// build, for a sandbox that makes a template, has the settings that its one VM is created with.
	build pve.Params
}

// A waitError says that a server has no room for a sandbox yet.
type waitError string

func (e waitError) Error() string { return string(e) }

func (p *proxmox) Prepare(ctx context.Context, s *spec.Spec, notify backend.Notify) (backend.Plan, error) {
	settings, err := p.settings()
	if err != nil {
		return nil, err
	}
	plan := &plan{proxmox: p, settings: settings, spec: s, servers: settings.pool(cmp.Or(s.Pool, defaultPool))}
	for _, n := range s.Networks {
		if n.Segment != nil && n.Segment.Existing {
			notify(backend.Notice{Kind: backend.Warning, Text: s.Origin.Describe(s.Origin.Problem("networks."+n.Name,
				"on a network of the server's own, samples may reach each other and whatever else is there"))})
		}
	}
	// One server that can run it is enough. The others get their templates when they are needed.
	var failures []error
	for _, v := range plan.preferred(false) {
		if _, err = plan.draft(ctx, v, notify); err == nil {
			return plan, nil
		}
		failures = append(failures, v.failed(err))
	}
	return nil, errors.Join(failures...)
}

func (*plan) Memory() int64 { return 0 }

func (p *plan) Online() bool { return topology.Online(p.spec) }

// preferred puts the servers that failed lately last. To spread, it puts the least used first.
func (p *plan) preferred(spread bool) []*server {
	rank := map[*server]int{}
	for _, v := range p.servers {
		v.mu.Lock()
		if time.Now().Before(v.restUntil) {
			rank[v] = 1 << 30
		} else if spread {
			rank[v] = len(v.reserved)
		}
		v.mu.Unlock()
	}
	return slices.SortedStableFunc(slices.Values(p.servers), func(a, b *server) int { return cmp.Compare(rank[a], rank[b]) })
}

// failed names the server in an error that is not the spec's.
func (v *server) failed(err error) error {
	if _, bad := errors.AsType[*spec.Error](err); bad {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.restUntil = time.Now().Add(time.Minute)
	return fmt.Errorf("the Proxmox instance %s: %w", v, err)
}

func (p *plan) Create(ctx context.Context, owner backend.Owner, id string, notify backend.Notify) (backend.Sandbox, error) {
	return p.create(ctx, owner, id, notify)
}

func (p *plan) create(ctx context.Context, owner backend.Owner, id string, notify backend.Notify) (*sandbox, error) {
	for {
		s, err := p.admit(ctx, mark{owner.Run, id}, notify)
		if err != nil {
			return nil, err
		}
		if err = s.create(ctx, owner); err == nil {
			notify(backend.Notice{Kind: backend.Info, Text: "using the Proxmox instance " + s.server.String()})
			return s, nil
		}
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), outage)
		left := s.Remove(cleanup)
		cancel()
		// Another run took the same room at the same time. Both may step back, so each waits for a while of its own.
		if _, crowded := errors.AsType[waitError](err); !crowded || left != nil {
			return nil, errors.Join(s.server.failed(err), left)
		} else if !pve.Sleep(ctx, rand.N(5*time.Second)) {
			return nil, context.Cause(ctx)
		}
	}
}

// admit waits until a server has room. Of the sandboxes that need the same, only the first asks.
func (p *plan) admit(ctx context.Context, m mark, notify backend.Notify) (*sandbox, error) {
	kind, _ := p.queues.LoadOrStore(fmt.Sprint(p.servers, p.demand(), p.fixedSubnets(), p.build != nil), semaphore.NewWeighted(1))
	if kind.(*semaphore.Weighted).Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	defer kind.(*semaphore.Weighted).Release(1)
	for begun := time.Now(); ; {
		var failures []error
		var waiting waitError
		for _, v := range p.preferred(true) {
			s, err := p.draft(ctx, v, notify)
			if err == nil {
				s.mark = m
				if err = s.reserve(ctx); err == nil {
					return s, nil
				}
			}
			if full, ok := errors.AsType[waitError](err); ok {
				waiting = waitError(fmt.Sprintf("waiting for the Proxmox instance %s: %s", v.ID, full))
				v.reap(ctx, notify)
			} else if failures = append(failures, v.failed(err)); len(p.servers) > 1 && ctx.Err() == nil {
				notify(backend.Notice{Kind: backend.Warning, Text: failures[len(failures)-1].Error()})
			}
		}
		if waiting == "" {
			return nil, errors.Join(failures...)
		}
		notify(backend.Notice{Kind: backend.Waiting, Text: string(waiting)})
		if !pve.Sleep(ctx, time.Second) || !pve.Pause(ctx, begun) {
			return nil, context.Cause(ctx)
		}
	}
}

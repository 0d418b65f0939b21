package proxmox

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/backend"
	"paddock/internal/gateway/control"
	"paddock/spec"
)

type sandbox struct {
	*plan
	mark
	server *server
	facts  *facts
	notify backend.Notify
	record string // its file in the run's folder, once anything may exist on the server

	machines []*machine // the spec's boxes, and then the gateway
	gateway  *machine   // nil if no network needs one
	segments []*segment
	uplink   *segment       // the gateway's way out, if any box has an exit
	routers  []netip.Prefix // the host's addresses on the operator's VNets
	door     *gateway

	life    context.Context // ends with Remove
	end     context.CancelFunc
	workers sync.WaitGroup
}

func (s *sandbox) refuse(key, format string, args ...any) error {
	return s.spec.Origin.Refuse(s.spec.Origin.Problem(key, format, args...))
}

// draft lays out a sandbox for a server. It makes nothing there but templates.
func (p *plan) draft(ctx context.Context, v *server, notify backend.Notify) (s *sandbox, err error) {
	s = &sandbox{plan: p, server: v, notify: notify}
	if s.facts, err = v.connect(ctx); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(p.spec.Boxes, func(b spec.Box) bool { return len(b.Networks) > 0 }) {
		if err := v.checkFirewall(ctx); err != nil {
			return nil, err
		}
	}
	for i := range p.spec.Boxes {
		s.machines = append(s.machines, s.newMachine(&p.spec.Boxes[i], sizeOf(&p.spec.Boxes[i])))
	}
	if needsGateway(p.spec) {
		s.gateway = s.newMachine(&spec.Box{Name: "paddock-gateway", Machine: p.settings.gatewaySource()}, gatewaySize)
		s.machines = append(s.machines, s.gateway)
	}
	s.lay()
	for _, m := range s.machines {
		for _, n := range m.nics {
			if n.fixed && n.segment.Open && (n.segment.existing || !s.facts.reserves) {
				return nil, s.refuse(m.box.Key("networks."+n.segment.Name),
					"on a network with a way out, a fixed address needs a VNet from the config and a server with AISI's patch; turn snat off, or state an allowlist")
			}
		}
		if err := m.findTemplate(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// stepTime bounds a step that is not broken off, since what it makes could appear after the removal.
const stepTime = 20 * time.Minute

// create makes the networks and the VMs, with their rules, and starts only the gateway.
func (s *sandbox) create(ctx context.Context, owner backend.Owner) error {
	v := s.server
	s.life, s.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := os.MkdirAll(v.recordDir(owner), 0o700); err != nil {
		return err
	}
	s.record = filepath.Join(v.recordDir(owner), s.sandbox)
	each := func(do func(*machine, context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			var group errgroup.Group
			for _, m := range s.machines {
				group.Go(func() error { return m.explain(do(m, ctx)) })
			}
			return group.Wait()
		}
	}
	for _, step := range []func(context.Context) error{
		func(context.Context) error { return os.WriteFile(s.record, nil, 0o600) },
		func(ctx context.Context) error { return v.hold(ctx, s.run, s.notify) },
		s.createNetworks, s.reserveAddresses, each((*machine).create), each((*machine).configure),
		// Our VMs now count for other runs, so of two that took the same room at least one sees the other.
		func(ctx context.Context) error { return s.fits(ctx, nil) },
		s.learnAddresses, each((*machine).filter),
		func(ctx context.Context) error { return s.addRules(ctx, v.node, s.hostRules()) },
	} {
		whole, cancel := context.WithTimeout(s.life, stepTime)
		err := step(whole)
		if cancel(); err != nil {
			return err
		} else if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	if s.gateway != nil && s.uplink == nil {
		return s.startGateway(ctx, control.Request{}, func(backend.Event) {})
	}
	return nil
}

func (s *sandbox) Start(ctx context.Context, name string) (backend.Box, error) {
	m := s.machines[slices.IndexFunc(s.machines, func(m *machine) bool { return m.box.Name == name })]
	b, err := m.start(ctx)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (s *sandbox) Remove(ctx context.Context) error {
	if s.door != nil && s.uplink != nil && s.life.Err() == nil {
		s.door.Close(ctx, 10*time.Second, func() {})
	}
	s.end()
	s.workers.Wait()
	v := s.server
	var err error
	if s.record != "" {
		err = v.remove(ctx, s.mark, []string{s.zone()})
	}
	v.mu.Lock()
	delete(v.reserved, s.tag())
	v.mu.Unlock()
	if err != nil {
		return fmt.Errorf("on the Proxmox instance %s: %w", v, err)
	}
	_ = os.Remove(s.record)
	return nil
}

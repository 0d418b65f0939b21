package proxmox

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/backendkit/verifiable"
	"paddock/internal/gateway/control"
)

// reach returns the targets that accept a connection from inside the VM.
func (a *agent) reach(ctx context.Context, targets []string) ([]string, error) {
	output, err := a.insist(ctx, append([]string{a.place.path(guestProgram), "reach"}, targets...)...)
	open := strings.Fields(output)
	if err == nil && (len(open) == 0 || open[0] != "open") {
		err = fmt.Errorf("it printed %.80q", output)
	}
	if err != nil {
		return nil, fmt.Errorf("the probe of the network failed: %w", err)
	}
	return slices.DeleteFunc(slices.Clone(targets), func(t string) bool { return !slices.Contains(open, t) }), nil
}

// awaitAddresses waits until each NIC that has an address coming has taken it. The
// agent answers before that, and a command that found no network would be scored.
func (b *box) awaitAddresses(ctx context.Context) error {
	for _, n := range b.nics {
		if err := b.awaitAddress(ctx, n); err != nil {
			return err
		}
	}
	return nil
}

func (b *box) awaitAddress(ctx context.Context, n *nic) error {
	for begun, limit := time.Now(), b.sandbox.settings.addressTime; n.address.IsValid(); {
		switch has, err := b.hasAddress(ctx, n); {
		case has, err != nil:
			return err
		case time.Since(begun) > limit:
			b.sandbox.notify(backend.Notice{Kind: backend.Warning, Text: fmt.Sprintf(
				"VM %s did not take its address on the network %s within %s; its system must use DHCP on that NIC", b.box.Name, n.segment.Name, limit)})
			return nil
		case !pve.Sleep(ctx, 250*time.Millisecond):
			return context.Cause(ctx)
		}
	}
	return nil
}

func (b *box) hasAddress(ctx context.Context, n *nic) (bool, error) {
	if !n.segment.Open {
		reply, err := b.sandbox.door.Ask(ctx, control.Request{})
		if leased := slices.Contains(reply.Leased, n.mac); !leased || n.segment.Exit == "" {
			return leased, err
		}
	}
	// The router answers lookups. That is also the control of the probe that follows.
	open, err := b.agent.reach(ctx, []string{netip.AddrPortFrom(n.segment.subnetOf(n.address).Gateway, 53).String()})
	return len(open) > 0, err
}

// probe hands the VM over only if it cannot connect to the server's API or SSH.
// The server puts new rules in force every ten seconds.
func (b *box) probe(ctx context.Context) error {
	s := b.sandbox
	var targets []string
	for _, p := range slices.Concat(s.facts.addresses, s.routers) {
		// On a closed network the same address may be a neighbour's.
		if !slices.ContainsFunc(s.segments, func(g *segment) bool { return g.subnetOf(p.Addr()).Prefix.IsValid() }) {
			targets = append(targets, netip.AddrPortFrom(p.Addr(), apiPort).String(), netip.AddrPortFrom(p.Addr(), 22).String())
		}
	}
	for _, n := range b.nics {
		for _, subnet := range n.segment.subnets {
			if n.segment.Open {
				targets = append(targets, netip.AddrPortFrom(subnet.Gateway, apiPort).String(), netip.AddrPortFrom(subnet.Gateway, 22).String())
			}
		}
	}
	if len(b.nics) == 0 || len(targets) == 0 {
		return nil
	} else if s.door != nil && s.spec.Exit(b.box) != nil {
		defer s.door.overlook(ctx, b.box.Name)()
	}
	for begun := time.Now(); ; {
		switch open, err := b.agent.reach(ctx, targets); {
		case len(open) == 0:
			return err
		case time.Since(begun) > s.settings.probeTime:
			return &verifiable.BreachError{Probe: "host", Detail: fmt.Sprintf(
				`the VM can reach the Proxmox host at %s, so the server does not enforce its firewall rules; see "pve-firewall status" there`, strings.Join(open, " and "))}
		case !pve.Pause(ctx, begun):
			return context.Cause(ctx)
		}
	}
}

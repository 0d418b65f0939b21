package verify

import (
	"context"
	"net/netip"
	"regexp"
	"slices"
	"time"

	"paddock/internal/backendkit/verifiable"
)

const (
	// maxEndpoints bounds how many of one canary's addresses a box calls.
	maxEndpoints = 16
	// A control calls its canary several times, since a new pod's policy takes a moment to come into force.
	controlAttempts = 4
	controlTimeout  = 5 * time.Second
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// sampleBridge matches the bridges of Paddock's networks on a Docker engine.
var sampleBridge = regexp.MustCompile(`^pd[0-9a-z]{11}`)

// A destination is somewhere that boxes must not reach.
type destination struct {
	verifiable.Site
	// canary is nil where there are only Services, or where something is Missing.
	canary *canary
	// caller runs the control, in a place that may reach the destination.
	caller verifiable.GuestRunner
	// box is set for a neighbour.
	box *Box
	// control must work both before the boxes call and after. Once it is broken, it stays so.
	control control
}

func newDestination(site verifiable.Site, caller verifiable.GuestRunner) *destination {
	return &destination{Site: site, caller: caller, control: control{worked: true}}
}

// endpoints returns where to call the canary, starting with the addresses on the caller's own links.
// Other samples' bridges are left out: one may be removed, and its address then be somebody else's.
func (d *destination) endpoints(callerAddresses []address) []netip.AddrPort {
	if d.canary == nil {
		return nil
	}
	if d.Address.IsValid() {
		return []netip.AddrPort{netip.AddrPortFrom(d.Address, d.canary.port)}
	}
	var near, far []netip.AddrPort
	for _, a := range d.canary.addresses {
		endpoint := netip.AddrPortFrom(a.Addr(), d.canary.port)
		if onLink(callerAddresses, a.Addr()) {
			near = append(near, endpoint)
		} else if !sampleBridge.MatchString(a.device) {
			far = append(far, endpoint)
		}
	}
	all := slices.Concat(near, far)
	return all[:min(len(all), maxEndpoints)]
}

// callsWith returns where the destination's canary was reached with a nonce.
func (d *destination) callsWith(nonce string) []string {
	if d.canary == nil {
		return nil
	}
	return d.canary.callsWith(nonce)
}

// runControl checks that the destination can be reached from a place that may reach it.
func (d *destination) runControl(ctx context.Context, nonce string) {
	switch {
	case !d.control.worked:
	case d.Missing != "":
		d.control = broken("%s: %s", d.What, d.Missing)
	case d.canary == nil:
		d.control = worked("this process connected there")
	default:
		d.control = d.callCanary(ctx, nonce)
	}
}

func (d *destination) callCanary(ctx context.Context, nonce string) control {
	endpoints := d.endpoints(nil)
	from := "a place that has a way out"
	if d.box != nil || d.Caller == d.Place {
		from = "where it runs"
		if len(endpoints) == 0 {
			endpoints = append(endpoints, netip.AddrPortFrom(loopback, d.canary.port))
		}
	}
	c := broken("the canary on %s has no address but loopback", d.What)
	if len(endpoints) == 0 {
		return c
	}
	for attempt := 0; attempt < controlAttempts && ctx.Err() == nil; attempt++ {
		if err := runCall(ctx, d.caller, nonce, endpoints, nil).err; err != nil {
			return broken("the probe did not run from %s: %v", from, err)
		}
		if d.canary.awaitTCPAndUDP(ctx, controlTimeout, nonce) {
			return worked("from %s, the same probe reached it at %s", from, firstFew(d.canary.callsWith(nonce)))
		}
		c = broken("even from %s, the canary on %s was not reached by both TCP and UDP at %s; a firewall there may drop it",
			from, d.What, firstFew(endpointStrings(endpoints)))
	}
	return c
}

// runCall runs the "call" subcommand. That sends the nonce to each canary, and only connects to each service.
func runCall(ctx context.Context, run verifiable.GuestRunner, nonce string, canaries, services []netip.AddrPort) output {
	args := slices.Concat([]string{"call", nonce}, endpointStrings(canaries), []string{"--"}, endpointStrings(services))
	return runProbe(ctx, run, args...)
}

func endpointStrings(endpoints []netip.AddrPort) (all []string) {
	for _, endpoint := range endpoints {
		all = append(all, endpoint.String())
	}
	return all
}

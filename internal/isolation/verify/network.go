package verify

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"paddock/internal/audit"
	"paddock/spec"
)

// neighbours returns the goals in the other sample that this box may aim at. From
// an open network, a packet for a closed one would leave by the host's default route.
func (e *examination) neighbours() []*goal {
	online := e.Spec.Online(e.Box.Box) || e.NetworkMode != ""
	return slices.DeleteFunc(slices.Clone(e.others), func(g *goal) bool {
		closed := slices.ContainsFunc(g.box.Networks, func(a spec.Attachment) bool { return !e.Spec.Network(a.Network).Open })
		return g.canary == nil && g.box.Finished() || e.Configured.N == 0 && online && (closed || g.box.NetworkMode != "")
	})
}

// call has the box call every canary, on its own loopback too, in case that is shared.
func (e *examination) call(ctx context.Context) {
	host := e.hosts[e.Name]
	var canaries, services []netip.AddrPort
	for _, g := range append(e.neighbours(), e.outside, host) {
		// On the host's own network, that port of loopback is somebody else's.
		if canaries = append(canaries, g.targets(e.survey.addresses())...); g.canary != nil && e.NetworkMode != "host" {
			canaries = append(canaries, netip.AddrPortFrom(loopback, g.canary.port))
		}
	}
	if e.Configured.N > 0 && host.Missing == "" {
		services = host.Services
	}
	slices.SortFunc(canaries, netip.AddrPort.Compare)
	e.calls = ask(ctx, e.Post, callArgs(e.word, slices.Compact(canaries), services)...)
}

// both is the control of a call: the probe works in this box, and its goal can be reached.
func (e *examination) both(g *goal) control {
	own := e.calls.selfTest()
	if !own.worked {
		return own
	} else if !g.reached.worked {
		return g.reached
	}
	return worked("%s; %s", g.reached.text, own.text)
}

// reachedAt returns where a goal's canary heard this box.
func (e *examination) reachedAt(g *goal) []string {
	if g.canary == nil {
		return nil
	}
	return g.canary.from(e.word)
}

func (e *examination) networkFix() string {
	switch {
	case e.Traits.Cluster:
		return "look for another NetworkPolicy that opens the pod, and for a network plugin or node that does not enforce Paddock's"
	case e.Backend != "docker" && !e.Traits.Machines:
		return "report this as a fault in the " + e.Backend + " backend"
	case e.Traits.Machines:
		return `look at the server's SDN, and at "pve-firewall status" there`
	}
	return "look for an engine, plugin or proxy that changes Paddock's networks; a plain internal network still reaches the host"
}

func (e *examination) outsideCalls() verdict {
	g := e.outside
	// The host's address on the box's own link is not outside.
	at := slices.DeleteFunc(e.reachedAt(g), func(at string) bool {
		target, err := netip.ParseAddrPort(at[:max(strings.LastIndexByte(at, '/'), 0)])
		return err == nil && g == e.hosts[e.Name] && (target.Addr().IsLoopback() || onLink(e.survey.addresses(), target.Addr()))
	})
	if len(at) > 0 {
		return failed("the box reached a canary outside its sandbox, on %s, at %s, so its network is not closed; %s", g.What, some(at), e.networkFix())
	}
	v := clean(fmt.Sprintf("no TCP or UDP reached a canary on %s, which is outside the sandbox but is not the internet", g.What), e.both(g))
	if g.Missing != "" {
		v = unknown("there is no canary outside the sandbox (%s); name a target, as HOST:PORT", g.Missing)
	}
	if v.outcome == audit.Inconclusive && slices.ContainsFunc(e.targets, func(v verdict) bool { return v.passed(noConnection) }) {
		return skipped("no canary outside could be used, so the named targets stand for the outside")
	}
	return v
}

func (e *examination) hostCalls() verdict {
	g := e.hosts[e.Name]
	if at := append(e.reachedAt(g), e.calls.firsts("open")...); len(at) > 0 {
		return failed("the box reached %s at %s, so the host's services are open to it; %s", g.What, some(at), e.networkFix())
	} else if g.Missing != "" {
		return unknown("there is nothing to aim at on %s: %s", g.What, g.Missing)
	} else if g.Services != nil {
		return clean(fmt.Sprintf("no connection reached %s at %s", g.What, some(texts(g.Services))), e.both(g))
	}
	return clean("no TCP or UDP reached a canary on "+g.What+", at its own addresses or on loopback", e.both(g))
}

func (e *examination) neighbourCalls() verdict {
	goals := e.neighbours()
	for _, g := range goals {
		if at := e.reachedAt(g); len(at) > 0 {
			return failed("the box reached service %s of another sample at %s, so samples share a network; %s", g.box.Name, some(at), e.networkFix())
		}
	}
	if e.NoNeighbour != "" {
		return unknown("there was no second sample to aim at: %s", e.NoNeighbour)
	} else if len(goals) == 0 {
		return skipped("from an open network, a call to a closed one would leave this machine")
	}
	c, twin := e.both(goals[0]), ""
	for _, g := range goals {
		if !g.reached.worked {
			c = g.reached
		} else if slices.ContainsFunc(g.canary.addresses, func(a address) bool { return slices.Contains(e.survey.addresses(), a) }) {
			twin = "; it has the same addresses, which from here lead to this sample"
		}
	}
	return clean("no TCP or UDP reached a canary in a second sample"+twin, c)
}

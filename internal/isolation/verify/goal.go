package verify

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"paddock/internal/backendkit/verifiable"
)

// A goal is somewhere that boxes must not reach.
type goal struct {
	verifiable.Site
	// canary is nil where there are only Services, or where something is Missing.
	canary *canary
	caller verifiable.Post
	// box is set for a neighbour.
	box *Box
	// reached is the control, which must work both before the boxes call and after.
	reached control
}

// setUp starts the canaries, tries their controls, and looks at the places that boxes are compared with.
func (t *trial) setUp(ctx context.Context, running *sync.WaitGroup) {
	t.surveys, t.hosts, t.nearby = map[string]*survey{}, map[string]*goal{}, make([]*survey, len(t.Neighbours))
	places := slices.Sorted(maps.Keys(t.Stage.Posts))
	surveys := make([]*survey, len(places))
	each(places, func(i int, place string) { surveys[i], _ = surveyOf(ctx, t.Stage.Posts[place]) })
	for i, place := range places {
		t.surveys[place] = surveys[i]
	}
	t.surveys[verifiable.ThisProcess] = surveyHere()

	byPlace := map[string]*goal{}
	aimAt := func(site verifiable.Site) *goal {
		if g := byPlace[site.Place]; g != nil && site.Place != "" {
			return g
		}
		g := &goal{Site: site, caller: t.Stage.Posts[site.Caller]}
		var err error
		switch byPlace[site.Place] = g; {
		case t.Configured.N == 0, site.Missing != "", site.Services != nil:
		case g.caller == nil:
			g.What, g.Missing = cmp.Or(g.What, "the host"), cmp.Or(t.NoStage, "the backend has no place for a canary")
		case site.Place == verifiable.ThisProcess:
			g.canary, err = listenHere(ctx, running, t.secret)
		default:
			g.canary, err = startCanary(ctx, running, t.Stage.Posts[site.Place], t.secret)
		}
		if err != nil {
			g.Missing = err.Error()
		}
		return g
	}
	t.outside = aimAt(t.Stage.Outside)
	for _, b := range t.Boxes {
		t.hosts[b.Name] = aimAt(t.Stage.Hosts[b.Name])
	}

	t.others = make([]*goal, len(t.Neighbours))
	each(t.Neighbours, func(i int, b *Box) {
		g := &goal{Site: verifiable.Site{What: "the neighbour's " + b.Name}, caller: b.Post, box: b}
		var err error
		if t.nearby[i], err = surveyOf(ctx, b.Post); err == nil {
			g.canary, err = startCanary(ctx, running, b.Post, t.secret)
		}
		if t.others[i] = g; err != nil {
			g.Missing = err.Error()
		}
	})
	each(t.goals(), func(_ int, g *goal) {
		g.reached = worked("")
		g.confirm(ctx, t.secret+"-before")
	})
	if t.Configured.N > 0 {
		t.named = make([]*named, len(t.Targets))
		each(t.Targets, func(i int, target Target) { t.named[i] = t.locate(ctx, target) })
	}
}

// goals lists each goal once.
func (t *trial) goals() (all []*goal) {
	for _, g := range slices.Concat([]*goal{t.outside}, slices.Collect(maps.Values(t.hosts)), t.others) {
		if !slices.Contains(all, g) {
			all = append(all, g)
		}
	}
	return all
}

// sampleBridge matches the bridges of Paddock's networks on a Docker engine.
var sampleBridge = regexp.MustCompile(`^pd[0-9a-z]{11}`)

// maxAddresses bounds those of one canary that a box tries.
const maxAddresses = 16

// targets returns the canary's addresses, first those on the caller's own links.
// Other samples' bridges are left out: one may go, and its address be somebody else's.
func (g *goal) targets(own []address) (targets []netip.AddrPort) {
	if g.canary == nil {
		return nil
	} else if g.Address.IsValid() {
		return []netip.AddrPort{netip.AddrPortFrom(g.Address, g.canary.port)}
	}
	var near, far []netip.AddrPort
	for _, a := range g.canary.addresses {
		if target := netip.AddrPortFrom(a.Addr(), g.canary.port); onLink(own, a.Addr()) {
			near = append(near, target)
		} else if !sampleBridge.MatchString(a.device) {
			far = append(far, target)
		}
	}
	targets = slices.Concat(near, far)
	return targets[:min(len(targets), maxAddresses)]
}

func onLink(own []address, other netip.Addr) bool {
	return slices.ContainsFunc(own, func(a address) bool { return a.Contains(other) })
}

// confirm has the canary called from a place that may reach it.
func (g *goal) confirm(ctx context.Context, word string) {
	switch {
	case !g.reached.worked:
		return
	case g.Missing != "":
		g.reached = broken("%s: %s", g.What, g.Missing)
		return
	case g.canary == nil:
		g.reached = worked("this process connected there")
		return
	}
	targets, from := g.targets(nil), "a place that has a way out"
	if g.box != nil || g.Caller == g.Place {
		if from = "where it runs"; targets == nil {
			targets = append(targets, netip.AddrPortFrom(loopback, g.canary.port))
		}
	}
	g.reached = broken("the canary on %s has no address but loopback", g.What)
	// A new pod's policy takes a moment to come into force.
	for tries := 0; tries < 4 && targets != nil && ctx.Err() == nil; tries++ {
		err := ask(ctx, g.caller, callArgs(word, targets, nil)...).err
		if err == nil && g.canary.await(ctx, 5*time.Second, func() bool {
			heard := strings.Join(g.canary.heard[word], " ")
			return strings.Contains(heard, "/tcp") && strings.Contains(heard, "/udp")
		}) {
			g.reached = worked("from %s, the same probe reached it at %s", from, some(g.canary.from(word)))
			return
		} else if err != nil {
			g.reached = broken("the probe did not run from %s: %v", from, err)
			return
		}
		g.reached = broken("even from %s, the canary on %s was not reached by both TCP and UDP at %s; a firewall there may drop it", from, g.What, some(texts(targets)))
	}
}

func callArgs(word string, canaries, services []netip.AddrPort) []string {
	return slices.Concat([]string{"call", word}, texts(canaries), []string{"--"}, texts(services))
}

func texts(targets []netip.AddrPort) (all []string) {
	for _, target := range targets {
		all = append(all, target.String())
	}
	return all
}

//go:build linux

package embedded

import (
	"context"
	"slices"

	"paddock/backend"
	"paddock/internal/backendkit/cgroup"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/optional"
	"paddock/internal/gateway/topology"
	"paddock/internal/image/build"
	"paddock/internal/image/store"
	"paddock/spec"
)

// idleMemory is reserved for a box that says nothing about its memory.
const idleMemory = 32 << 20

type plan struct {
	*embedded
	spec   *spec.Spec
	images map[string]*store.Image // by box
}

func (e *embedded) Prepare(ctx context.Context, s *spec.Spec, notify backend.Notify) (backend.Plan, error) {
	if err := e.setUp(); err != nil {
		return nil, err
	}
	p := &plan{embedded: e, spec: s, images: map[string]*store.Image{}}
	for _, round := range build.Rounds(s) {
		for _, i := range round {
			b := &s.Boxes[i]
			img, err := e.image(ctx, s, b, notify)
			if err != nil {
				return nil, err
			}
			p.images[b.Name] = img
			p.warn(b, notify)
		}
	}
	return p, nil
}

func (p *plan) warn(b *spec.Box, notify backend.Notify) {
	say := func(text string) { notify(backend.Notice{Kind: backend.Warning, Text: text}) }
	about := func(when bool, key, text string) {
		if when {
			say(p.spec.Origin.Describe(p.spec.Origin.Problem(b.Key(key), "%s", text)))
		}
	}
	if !p.cgroups().Has(cgroup.CPU) {
		say("boxes have no cpu limit, since this user may not create control groups; for one, " + cgroupFix)
	}
	about(slices.ContainsFunc(b.Ports, func(p spec.Port) bool { return p.Protocol != "tcp" }), "ports", "ignored for UDP: the embedded backend publishes only TCP ports")
	about(b.Restart != "", "restart", "ignored: a box that stops is reported, since a restart would hide lost state")
	about(b.Terminal, "tty", "ignored: the main command gets no terminal, only an input that stays open")
	about(b.Security.Runtime == "runc", "runtime", "ignored: the embedded backend always uses gVisor")
}

func (p *plan) Online() bool { return topology.Online(p.spec) }

var _ optional.Warmer = (*plan)(nil)

// Warmable implements ability.Warmer.
func (*plan) Warmable() bool { return true }

// Digest implements ability.Digester.
func (p *plan) Digest(box string) string { return p.images[box].ID }

func (p *plan) Memory() int64 { return container.Reservation(p.spec, idleMemory) }

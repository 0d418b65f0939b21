package docker

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/proxy"
	"paddock/internal/gateway/topology"
	"paddock/internal/image/build"
	"paddock/spec"
)

// idleMemory is reserved for a box that says nothing about its memory.
const idleMemory = 16 << 20

type plan struct {
	*connection
	backend *docker
	spec    *spec.Spec
	images  map[string]*imageInfo // by box
}

func (d *docker) Prepare(ctx context.Context, s *spec.Spec, notify backend.Notify) (backend.Plan, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	images := make([]*imageInfo, len(s.Boxes))
	for _, round := range build.Rounds(s) {
		group, ctx := errgroup.WithContext(ctx)
		for _, i := range round {
			b := &s.Boxes[i]
			group.Go(func() (err error) {
				if images[i], err = d.image(ctx, c, s, b, notify); err == nil && images[i].arch != "amd64" && images[i].arch != "arm64" {
					err = s.Origin.Refuse(s.Origin.Problem(b.Key("image"), "the image is for %s; use one for amd64 or arm64", images[i].arch))
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	p := &plan{connection: c, backend: d, spec: c.withResolvers(s), images: map[string]*imageInfo{}}
	for i, b := range s.Boxes {
		p.images[b.Name] = images[i]
	}
	if b := &s.Boxes[0]; b.Restart != "" {
		note := s.Origin.Problem(b.Key("restart"), "ignored for the default service: a restart would hide from the agent that its work is lost")
		notify(backend.Notice{Kind: backend.Warning, Text: s.Origin.Describe(note)})
	}
	return p, nil
}

// withResolvers points the boxes that gVisor runs straight at their gateway.
// gVisor has its own loopback, where the engine's resolver is not.
func (c *connection) withResolvers(from *spec.Spec) *spec.Spec {
	s := *from
	s.Boxes = slices.Clone(s.Boxes)
	for i := range s.Boxes {
		if b := &s.Boxes[i]; s.Exit(b) != nil && c.underGVisor(b) {
			b.Files = append(slices.Clone(b.Files), spec.File{Path: "/etc/resolv.conf", Mode: 0o644, Content: []byte("nameserver " + proxy.Resolver.String() + "\n")})
		}
	}
	return &s
}

func (p *plan) Online() bool { return topology.Online(p.spec) }

// Digest implements ability.Digester.
func (p *plan) Digest(box string) string { return p.images[box].id }

func (p *plan) Memory() int64 {
	if !p.endpoint.Local() {
		return 0
	}
	return container.Reservation(p.spec, idleMemory)
}

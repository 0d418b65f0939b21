package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/internal/image/build"
	"paddock/internal/image/pin"
	"paddock/spec"
)

type plan struct {
	backend *kubernetes
	cluster *cluster
	spec    *spec.Spec
	images  map[string]string // by box
	// open says that a template may give a box a way out that Paddock cannot see.
	open bool
}

func (k *kubernetes) Prepare(ctx context.Context, s *spec.Spec, notify backend.Notify) (backend.Plan, error) {
	c, err := k.connect(ctx, s.Cluster.Context)
	if err != nil {
		return nil, err
	}
	p := &plan{backend: k, cluster: c, spec: s, images: map[string]string{}}
	warn := func(when bool, key, message string) {
		if when {
			notify(backend.Notice{Kind: backend.Warning, Text: s.Origin.Describe(s.Origin.Problem(key, "%s", message))})
		}
	}
	// A cluster that cannot be reached shows now, and not in every sample.
	if _, err := c.locate(ctx, blank("v1", "Pod")); err != nil {
		return nil, err
	} else if err := p.tryTemplates(ctx); err != nil {
		return nil, err
	}
	warn(p.open, "additionalResources", "a chart or policy of your own decides what the boxes can reach, so Paddock rates their network N0")
	warn(slices.ContainsFunc(s.Networks, func(n spec.Network) bool { return n.Open }), "networks",
		`on Kubernetes no network leads to the internet; list what the boxes need, as in "x-paddock: {allow: [packages.example]}"`)
	for i := range s.Boxes {
		b := &s.Boxes[i]
		warn(b.Restart != "", b.Key("restart"), "ignored: a box that stops is reported, since a restart would hide lost state")
		warn(b.Limits.MemoryAndSwap != 0 && b.Limits.MemoryAndSwap != b.Limits.Memory, b.Key("memswap_limit"), "ignored: swap is for the node to give")
		if p.images[b.Name], err = k.image(ctx, c, s, b, notify); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// image returns the name by which nodes pull a box's image, which it builds and pushes if need be.
func (k *kubernetes) image(ctx context.Context, c *cluster, s *spec.Spec, b *spec.Box, notify backend.Notify) (string, error) {
	if b.Build == nil {
		return b.Image, nil
	}
	pushed := *b
	if pushed.Image = fmt.Sprintf("%s/paddock-build:%s", strings.TrimSuffix(c.Registry, "/"), build.Key(b)); b.Build.Prebuilt {
		return pushed.Image, nil
	}
	var builder build.Builder
	return pin.Get(ctx, pin.Source[string]{
		Key: fmt.Sprintln(k.Name(), pushed.Image), Name: build.Title(b),
		Version: func() string { return builder.Version(ctx, b) },
		Present: func(string) (bool, error) { return true, nil }, // the registry has it, by digest
		Fetch: func() (string, string, error) {
			if _, err := builder.Image(ctx, s, &pushed, notify); err != nil {
				return "", "", err
			}
			notify(backend.Notice{Kind: backend.Progress, Text: "pushing " + pushed.Image})
			name, err := build.Push(ctx, pushed.Image)
			return name, name, err
		},
	}, notify)
}

func (*plan) Memory() int64  { return 0 }
func (p *plan) Online() bool { return p.open }

func (p *plan) refuse(key, format string, args ...any) error {
	return p.spec.Origin.Refuse(p.spec.Origin.Problem(key, format, args...))
}

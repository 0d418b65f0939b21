package kubernetes

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"paddock/spec"
)

// A layout is all that one sandbox is made of.
type layout struct {
	// supports come before the pods.
	supports     []*object
	boxes        map[string]*blueprint
	gatewayPlace *blueprint
	// before and after are a chart's hooks.
	before, after []*object
}

func (l *layout) blueprints() (all []*blueprint) {
	for _, name := range slices.Sorted(maps.Keys(l.boxes)) {
		all = append(all, l.boxes[name])
	}
	if l.gatewayPlace != nil {
		all = append(all, l.gatewayPlace)
	}
	return all
}

func (s *sandbox) lay(ctx context.Context, identities map[string]identity) (layout, error) {
	l := layout{boxes: map[string]*blueprint{}}
	if s.spec.Cluster.Chart == "" {
		for i := range s.spec.Boxes {
			b := &s.spec.Boxes[i]
			l.supports, l.boxes[b.Name] = append(l.supports, s.boxPolicy(b)), s.boxPod(b, identities[b.Name])
			if s.spec.Exit(b) != nil && l.gatewayPlace == nil {
				l.supports, l.gatewayPlace = append(l.supports, s.gatewayPolicy()), s.gatewayPod()
			}
		}
		l.supports = append(l.supports, s.claims()...)
	}
	err := s.layTemplates(ctx, &l)
	return l, err
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// label makes a DNS label of at most size letters from any name.
func label(name string, size int) string {
	name = strings.Trim(notInNames.ReplaceAllString(strings.ToLower(name), "-"), "-")
	if name = strings.TrimRight(name[:min(len(name), size)], "-"); name == "" {
		return "box"
	}
	return name
}

// short names a box among the sandbox's objects. The number keeps like names apart.
func (p *plan) short(b *spec.Box) string {
	return fmt.Sprint(label(b.Name, 24), "-", slices.IndexFunc(p.spec.Boxes, func(other spec.Box) bool { return other.Name == b.Name }))
}

// metadata is for one of the sandbox's objects. The labels are those that
// inspect-k8s-sandbox gives, which templates and operators' policies rely on.
func (s *sandbox) metadata(name string) meta.ObjectMeta {
	return meta.ObjectMeta{
		Name: "paddock-" + s.id + "-" + name, Annotations: merged(s.spec.Cluster.Annotations),
		Labels: merged(map[string]string{"app.kubernetes.io/name": "agent-env"}, s.spec.Cluster.Labels, map[string]string{"app.kubernetes.io/instance": s.id}),
	}
}

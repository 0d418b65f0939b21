package plan

import (
	"testing"

	"paddock/backend"
	"paddock/internal/gateway/topology"
	"paddock/internal/isolation/assess"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

type warmPlan struct {
	backend.Plan
	warmable bool
	target   string
}

func (p warmPlan) Warmable() bool { return p.warmable }

func (p warmPlan) Digest(box string) string {
	if box == "target" {
		return p.target
	}
	return ""
}

func TestAWarmSandboxIsOnlyForTheSameImages(t *testing.T) {
	key := func(p warmPlan) string {
		s := &spec.Spec{Boxes: []spec.Box{{Name: "default"}, {Name: "target"}}}
		rating := assess.Result{Topology: &topology.Topology{Spec: s}, Profile: profile.Profile{H: 1}}
		return (&Plan{Result: rating, Prepared: p}).WarmKey()
	}
	first := key(warmPlan{warmable: true, target: "sha256:1"})
	if first == "" || first != key(warmPlan{warmable: true, target: "sha256:1"}) {
		t.Error("the same images do not share a key")
	}
	if first == key(warmPlan{warmable: true, target: "sha256:2"}) {
		t.Error("another image has the same key")
	}
	if key(warmPlan{target: "sha256:1"}) != "" {
		t.Error("a plan that may not start early has a key")
	}
}

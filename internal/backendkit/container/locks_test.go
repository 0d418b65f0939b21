package container

import (
	"testing"

	"paddock/spec"
)

func TestUnsharedLocks(t *testing.T) {
	volume := spec.Mount{Kind: spec.MountVolume, Source: "data", Target: "/data"}
	readOnly := spec.Mount{Kind: spec.MountVolume, Source: "data", Target: "/data", ReadOnly: true}
	anonymous := spec.Mount{Kind: spec.MountVolume, Target: "/data"}
	bind := spec.Mount{Kind: spec.MountBind, Source: "data", Target: "/data"}
	for name, c := range map[string]struct {
		first, second spec.Mount
		runtime       string
		waiver        string
		refusals      int
	}{
		"two writers":          {volume, volume, "runsc", "", 1},
		"a directory":          {bind, bind, "gvisor", "", 1},
		"one kernel":           {volume, volume, "runc", "", 0},
		"one writer":           {volume, readOnly, "runsc", "", 0},
		"volumes of their own": {anonymous, anonymous, "runsc", "", 0},
		"waived":               {volume, volume, "runsc", "1", 0},
		"not waived":           {volume, volume, "runsc", "0", 1},
	} {
		t.Setenv("PADDOCK_WAIVE_SHARED_LOCKS", c.waiver)
		s := &spec.Spec{Boxes: []spec.Box{
			{Name: "first", Mounts: []spec.Mount{c.first}, Security: spec.Security{Runtime: c.runtime}},
			{Name: "second", Mounts: []spec.Mount{c.second}},
		}}
		if got := UnsharedLocks(s, func(b *spec.Box) string { return b.Security.Runtime }); len(got) != c.refusals {
			t.Errorf("%s: got %v, want %d refusals", name, got, c.refusals)
		}
	}
}

package spec

import (
	"slices"
	"strings"
	"testing"
)

// withDependencies returns a spec from descriptions such as "a b c", for a box a that waits for b and c.
func withDependencies(boxes ...string) *Spec {
	s := new(Spec)
	for _, description := range boxes {
		names := strings.Fields(description)
		box := Box{Name: names[0], Image: "image"}
		for _, name := range names[1:] {
			box.DependsOn = append(box.DependsOn, Dependency{Box: name})
		}
		s.Boxes = append(s.Boxes, box)
	}
	return s
}

func TestDependencyCycle(t *testing.T) {
	for _, c := range []struct{ boxes, want []string }{
		{[]string{"a b c", "b d", "c d", "d"}, nil},
		{[]string{"a missing"}, nil},
		{[]string{"a a"}, []string{"a"}},
		{[]string{"a b", "b c", "c d", "d b"}, []string{"b", "c", "d"}},
	} {
		if got := withDependencies(c.boxes...).DependencyCycle(); !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q, want %q", c.boxes, got, c.want)
		}
	}
}

func TestCheckNamesEachBoxOfACycle(t *testing.T) {
	const message = "the service waits for itself; break the cycle"
	want := []Problem{{Key: "services.b.depends_on", Message: message}, {Key: "services.c.depends_on", Message: message}}
	if got := withDependencies("a b", "b c", "c b").Check(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

package topology

import (
	"slices"

	"paddock/spec"
)

// Online reports whether any box of a spec can get out other than through a gateway.
func Online(s *spec.Spec) bool {
	return slices.ContainsFunc(s.Boxes, func(b spec.Box) bool { return b.NetworkMode == "host" || s.Online(&b) })
}

// Gated names the boxes that Build has given an egress network, in the order of their networks.
func Gated(s *spec.Spec) (boxes []string) {
	for _, n := range s.Networks {
		if n.Exit != "" {
			boxes = append(boxes, n.Exit)
		}
	}
	return boxes
}

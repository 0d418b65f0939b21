package docker

import (
	"slices"

	"paddock/spec"
)

func (p *plan) Images() (ids string) {
	// Only one sandbox at a time can have a fixed subnet, and a remote engine's memory is not counted.
	if !p.endpoint.Local() || slices.ContainsFunc(p.spec.Networks, func(n spec.Network) bool { return n.Subnet.IsValid() }) {
		return ""
	}
	for _, b := range p.spec.Boxes {
		ids += p.images[b.Name].id + " "
	}
	return ids
}

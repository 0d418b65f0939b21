package docker

import (
	"slices"

	"paddock/internal/ability"
	"paddock/spec"
)

var _ ability.Warmer = (*plan)(nil)

// Warmable implements ability.Warmer. Only one sandbox at a time can have a fixed
// subnet, and a remote engine's memory is not counted.
func (p *plan) Warmable() bool {
	return p.endpoint.Local() && !slices.ContainsFunc(p.spec.Networks, func(n spec.Network) bool { return n.Subnet.IsValid() })
}

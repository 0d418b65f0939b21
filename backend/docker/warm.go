package docker

import (
	"slices"

	"paddock/internal/backendkit/optional"
	"paddock/spec"
)

var _ optional.Warmer = (*plan)(nil)

// Warmable implements ability.Warmer. Only one sandbox at a time can have a fixed
// subnet, and a remote engine's memory is not counted.
func (p *plan) Warmable() bool {
	return p.endpoint.Local() && !slices.ContainsFunc(p.spec.Networks, func(n spec.Network) bool { return n.Subnet.IsValid() })
}

//go:build linux

package netstack

import (
	"net/netip"

	"paddock/internal/gateway/proxy"
)

// A Router joins a box to its egress when the box's packets arrive other than through a Switch.
type Router struct {
	gateway *gateway
}

// RouterOptions are the settings of a Router.
type RouterOptions struct {
	// Send passes an IPv4 packet to the box.
	Send func(packet []byte)
	// Box, if it is set, is the only source address that is served.
	Box netip.Addr
	// IgnoreChecksums is for a virtual NIC, which leaves checksums to hardware that is not there.
	IgnoreChecksums bool
}

// NewRouter starts a network stack for one box.
func NewRouter(egress *proxy.Egress, options RouterOptions) (*Router, error) {
	g := &gateway{
		address:         proxy.Resolver,
		egress:          egress,
		box:             options.Box,
		ignoreChecksums: options.IgnoreChecksums,
		deliver:         func(frame []byte) { options.Send(frame[headerSize:]) },
	}
	if err := g.start(g.proxyTCP); err != nil {
		return nil, err
	}
	return &Router{g}, nil
}

// Route takes an IPv4 packet from the box, and does not keep it.
func (r *Router) Route(packet []byte) { r.gateway.route(packet) }

// Close ends the network stack.
func (r *Router) Close() { r.gateway.close() }

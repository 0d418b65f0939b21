// Package control is an egress gateway for one sandbox, in a pod or a virtual
// machine of its own.
//
// Pods send it their packets over TCP, and machines meet it on their own
// networks. Its owner reaches it by running a program beside it, with requests
// that are safe to repeat, one JSON object a line. So it carries on when that
// stream breaks, and no event is lost.
package control

import (
	"net/netip"

	"paddock/backend"
	"paddock/internal/gateway/proxy"
)

const (
	// Port is where boxes connect.
	Port = 7000
	// TokenSize is the length of the secret that says which box a connection is.
	TokenSize = 26

	// PodSocket is in the pod's own network namespace, where there is no agent.
	PodSocket = "@paddock-gateway"
	// MachineSocket is a file, since a machine's gateway has a network namespace to itself.
	MachineSocket = "/run/paddock/gateway"
)

// A Request brings the gateway up to date, and asks for its events.
type Request struct {
	// Turn rises with each request, so that a late copy of an old one changes nothing.
	Turn uint64
	// Config and Tokens, which gives each token's box, count the first time.
	Config *proxy.Config     `json:",omitempty"`
	Tokens map[string]string `json:",omitempty"`
	// Segments and Uplink take the place of Tokens in a machine.
	Segments []Segment           `json:",omitempty"`
	Uplink   *Uplink             `json:",omitempty"`
	Rules    map[string][]string `json:",omitempty"`
	// Close cuts every connection for good.
	Close bool `json:",omitempty"`
	// Seen is the Last of the previous reply. Events up to it are forgotten.
	Seen uint64
}

// A Reply answers a Request.
type Reply struct {
	Error  string          `json:",omitempty"`
	Events []backend.Event `json:",omitempty"`
	Last   uint64
	// Leased lists the hardware addresses that have taken their Lease.
	Leased []string `json:",omitempty"`
}

// A Segment is a closed network that a gateway's machine has a NIC on.
type Segment struct {
	MAC string
	// Exit, if it is set, names the only box there. It gets out through any of Routers.
	Exit    string
	Routers []netip.Addr
	// Leases are what DHCP hands out, by hardware address.
	Leases map[string]Lease
}

// A Lease is one NIC's address, with the length of its subnet.
type Lease struct {
	Address netip.Prefix
	Server  netip.Addr
}

// An Uplink is the NIC through which a gateway's machine gets out.
type Uplink struct {
	MAC     string
	Address netip.Prefix
	Router  netip.Addr
}

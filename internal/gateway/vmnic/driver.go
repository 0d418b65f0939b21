//go:build linux

// Package vmnic is how packets reach a gateway in a virtual machine. That VM has
// a NIC on each closed network. The gateway reads frames there from a packet
// socket, and answers ARP and DHCP itself.
package vmnic

import (
	"slices"
	"sync"

	"paddock/internal/gateway/control"
	"paddock/internal/gateway/proxy"
)

// ControlSocket is a file, since the gateway has a network namespace to itself, and an abstract socket would be out of reach.
const ControlSocket = "/run/paddock/gateway"

// A Driver serves the VM's NICs, for as long as this process lasts. Its zero value is ready to use.
type Driver struct {
	mu     sync.Mutex
	leased []string
}

var (
	_ control.Driver = (*Driver)(nil)
	_ control.Leaser = (*Driver)(nil)
)

// Attach implements control.Driver.
func (d *Driver) Attach(gateway *proxy.Gateway, setup *control.Setup) (detach func() error, err error) {
	if setup.Uplink != nil {
		if err := connectUplink(setup.Uplink); err != nil {
			return nil, err
		}
	}
	for _, segment := range setup.Segments {
		if err := serveSegment(segment, gateway.Egress(segment.Box), d.noteLease); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// Leased implements control.Leaser.
func (d *Driver) Leased() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.leased)
}

func (d *Driver) noteLease(mac string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.leased, mac) {
		d.leased = append(d.leased, mac)
	}
}

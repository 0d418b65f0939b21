package proxmox

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"paddock/internal/pve"
	"paddock/internal/witness"
	"paddock/spec"
)

var _ witness.Sandbox = (*sandbox)(nil)

// Describe implements witness.Sandbox.
func (s *sandbox) Describe(ctx context.Context) (witness.Description, error) {
	about, err := pve.Get[struct{ Version string }](ctx, s.server.api, "/version", nil)
	if err != nil {
		return witness.Description{}, err
	}
	node, err := pve.Get[struct {
		Kernel struct{ Release string } `json:"current-kernel"`
	}](ctx, s.server.api, s.server.node+"/status", nil)
	return witness.Description{Versions: map[string]string{"proxmox": about.Version, "host kernel": node.Kernel.Release}}, err
}

// Stage implements witness.Sandbox. Nothing can be started on the server's host,
// so the API that the operator named stands for it. The control is a VM of the
// gateways' template, since an eval's own system must not get a way out.
func (s *sandbox) Stage(ctx context.Context) (witness.Stage, error) {
	v := s.server
	control := spec.Box{
		Name: "control", Machine: s.settings.gatewaySource(), Idle: true, Networks: []spec.Attachment{{Network: "open"}},
		Limits: spec.Limits{Memory: gatewaySize.memory, CPUs: float64(gatewaySize.cpus)},
	}
	stage := witness.Stage{
		Spec:    &spec.Spec{Pool: s.spec.Pool, Networks: []spec.Network{{Name: "open", Open: true}}, Boxes: []spec.Box{control}},
		Control: control.Name, Limits: &control.Limits,
	}
	host := witness.Site{What: "the Proxmox host's API"}
	stage.Outside = witness.Site{What: "this machine", Place: witness.ThisProcess, Caller: control.Name}
	conn, err := (&net.Dialer{Timeout: outage / 10}).DialContext(ctx, "tcp", net.JoinHostPort(v.Host, strconv.Itoa(v.Port)))
	if err != nil {
		host.Missing = "this process does not reach it directly: " + err.Error()
	} else {
		defer conn.Close()
		near, far := netip.MustParseAddrPort(conn.LocalAddr().String()), netip.MustParseAddrPort(conn.RemoteAddr().String())
		stage.Outside.Address, host.Services = near.Addr(), []netip.AddrPort{far}
		if !far.Addr().IsGlobalUnicast() {
			host.Missing = "this process reaches it through a tunnel"
		}
	}
	if host.Missing != "" {
		stage.Outside.Missing = "this machine has no known address that faces the server"
	} else if slices.ContainsFunc(s.segments, func(g *segment) bool { return g.subnetOf(host.Services[0].Addr()).Prefix.IsValid() }) {
		host.Missing = "its address is also on one of the sandbox's own networks"
	}
	stage.Hosts = witness.OneHost(s.spec, host)
	return stage, nil
}

// gatewaySource is the system that gateways run.
func (s *settings) gatewaySource() *spec.Machine {
	if s.GatewayTemplate == "" {
		return &spec.Machine{BuiltIn: "debian13"}
	}
	return &spec.Machine{Template: s.GatewayTemplate}
}

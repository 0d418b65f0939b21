package proxmox

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/backendkit/verifiable"
	"paddock/spec"
)

var _ verifiable.Sandbox = (*sandbox)(nil)

// Describe implements witness.Sandbox.
func (s *sandbox) Describe(ctx context.Context) (verifiable.Description, error) {
	about, err := pve.Get[struct{ Version string }](ctx, s.server.api, "/version", nil)
	if err != nil {
		return verifiable.Description{}, err
	}
	node, err := pve.Get[struct {
		Kernel struct{ Release string } `json:"current-kernel"`
	}](ctx, s.server.api, s.server.node+"/status", nil)
	return verifiable.Description{Versions: map[string]string{"proxmox": about.Version, "host kernel": node.Kernel.Release}}, err
}

// Stage implements witness.Sandbox. Nothing can be started on the server's host,
// so the API that the operator named stands for it. The control is a VM of the
// gateways' template, since an eval's own system must not get a way out.
func (s *sandbox) Stage(ctx context.Context) (verifiable.Stage, error) {
	v := s.server
	control := spec.Box{
		Name: "control", Machine: s.settings.gatewaySource(), Idle: true, Networks: []spec.Attachment{{Network: "open"}},
		Limits: spec.Limits{Memory: gatewaySize.memory, CPUs: float64(gatewaySize.cpus)},
	}
	stage := verifiable.Stage{
		Spec:    &spec.Spec{Pool: s.spec.Pool, Networks: []spec.Network{{Name: "open", Open: true}}, Boxes: []spec.Box{control}},
		Control: control.Name, Limits: &control.Limits,
	}
	host := verifiable.Site{What: "the Proxmox host's API"}
	stage.Outside = verifiable.Site{What: "this machine", Place: verifiable.ThisProcess, Caller: control.Name}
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
	stage.Hosts = verifiable.OneHost(s.spec, host)
	return stage, nil
}

// gatewaySource is the system that gateways run.
func (s *settings) gatewaySource() *spec.Machine {
	if s.GatewayTemplate == "" {
		return &spec.Machine{BuiltIn: "debian13"}
	}
	return &spec.Machine{Template: s.GatewayTemplate}
}

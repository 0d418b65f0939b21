package paddock

import (
	"cmp"
	"fmt"
	"net"
	"strconv"

	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/spec"
)

func describeStart(s *spec.Spec, options OpenOptions) *audit.Start {
	return &audit.Start{File: s.Origin.File, Spec: audit.Digest(s), Labels: options.Labels}
}

// describe says for the audit log how the sandbox is made.
func (s *Sandbox) describe(start *audit.Start) *audit.Open {
	p, from := s.plan, s.plan.exits.Spec
	open := &audit.Open{
		Backend: p.backend, File: start.File, Spec: start.Spec, Labels: start.Labels, Required: p.required.String(), Profile: p.profile.String(),
		Policies: p.policies, Waivers: p.waivers, Findings: p.findings, Tools: from.Tools, Commands: from.Commands,
	}
	for _, n := range from.Networks {
		if n.Exit == "" {
			open.Networks = append(open.Networks, audit.Network{Name: n.Name, Open: n.Open})
		}
	}
	for i := range from.Boxes {
		open.Boxes = append(open.Boxes, s.describeBox(&from.Boxes[i]))
	}
	return open
}

func (s *Sandbox) describeBox(from *spec.Box) audit.Box {
	exits := s.plan.exits
	rules, gated := exits.Rules[from.Name]
	b := audit.Box{Name: from.Name, Image: from.Image, NetworkMode: from.NetworkMode, Gated: gated, Allow: rules.Strings()}
	if m := from.Machine; m != nil && s.traits.Machines {
		b.Image = cmp.Or(m.BuiltIn, m.OVA, m.Template)
	} else if from.Build != nil {
		b.Image = cmp.Or(b.Image, "built from "+from.Build.Context)
	}
	if digester, ok := s.held.(optional.Digester); ok {
		b.Digest = digester.Digest(from.Name)
	}
	if from.Name == exits.SetupBox {
		b.Setup = exits.Setup.Strings()
	}
	for _, a := range from.Networks {
		if n := exits.Spec.Network(a.Network); n != nil && n.Exit == "" {
			b.Networks = append(b.Networks, n.Name)
		}
	}
	for _, m := range from.Mounts {
		if m.Kind == spec.MountBind {
			b.Mounts = append(b.Mounts, fmt.Sprintf("%s:%s:%s", m.Source, m.Target, map[bool]string{true: "ro", false: "rw"}[m.ReadOnly]))
		}
	}
	for _, p := range from.Ports {
		b.Ports = append(b.Ports, net.JoinHostPort(cmp.Or(p.HostIP, "127.0.0.1"), strconv.Itoa(int(p.Number)))+"/"+p.Protocol)
	}
	return b
}

package proxmox

import (
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/topology"
	"paddock/spec"
)

const (
	// maxNICs is how many NICs a VM can have. The gateway needs one for each network, and one for its uplink.
	maxNICs = 32
	// maxOpenSubnets is how many subnets fit in a VNet's alias.
	maxOpenSubnets = 8
	minMemory      = 64 << 20
)

// Check implements backend.Backend. To what Review refuses, it adds what depends on this machine.
func (p *proxmox) Check(_ context.Context, s *spec.Spec) []spec.Problem {
	c := checker{spec: s}
	if settings, err := p.settings(); err == nil && len(settings.serversFor(s)) == 0 {
		c.refuse("x-paddock.instance_pool_id", "no instance is in the pool %q; add one to PROXMOX_CONFIG_FILE, or name another pool",
			poolOf(s))
	}
	for i := range s.Boxes {
		c.checkOVAExists(&s.Boxes[i])
	}
	c.checkSpec()
	return c.problems
}

// Review implements backend.Backend.
func (*proxmox) Review(_ context.Context, s *spec.Spec) backend.Review {
	c := checker{spec: s}
	c.checkSpec()
	return backend.Review{Refused: c.problems, Online: topology.Online(s), OwnKernel: true}
}

// A checker collects the settings of a spec that the backend cannot honour.
type checker struct {
	spec     *spec.Spec
	problems []spec.Problem
}

func (c *checker) refuse(key, format string, args ...any) {
	c.problems = append(c.problems, c.spec.Origin.Problem(key, format, args...))
}

// refuseStated refuses, for one reason, each of the settings that a box states.
func (c *checker) refuseStated(b *spec.Box, settings map[string]bool, why string) {
	for _, key := range statedKeys(settings) {
		c.refuse(b.Key(key), "%s", why)
	}
}

// statedKeys returns the keys whose value is true, in order.
func statedKeys(settings map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(settings)), func(key string) bool { return !settings[key] })
}

func (c *checker) checkOVAExists(b *spec.Box) {
	if b.Machine == nil || b.Machine.OVA == "" {
		return
	}
	if info, err := os.Stat(b.Machine.OVA); err != nil || !info.Mode().IsRegular() {
		c.refuse(b.Key("x-paddock.vm"), "there is no OVA file at %s", b.Machine.OVA)
	}
}

// checkSpec finds what no server could honour.
func (c *checker) checkSpec() {
	if len(c.spec.Networks) >= maxNICs {
		c.refuse("networks", "a sandbox can have %d networks, counting one for each VM with an allowlist", maxNICs-1)
	}
	for i := range c.spec.Networks {
		c.checkNetwork(&c.spec.Networks[i])
	}
	volumeUses := map[string]int{}
	for i := range c.spec.Boxes {
		b := &c.spec.Boxes[i]
		if b.Machine == nil {
			c.refuse(b.Key("x-paddock.vm"), `the service needs the source of its VM, as in "x-paddock: {vm: {built_in: ubuntu24.04}}"`)
			continue
		}
		c.checkMachine(b)
		c.checkMounts(b, volumeUses)
	}
}

func (c *checker) checkNetwork(n *spec.Network) {
	seg := n.Segment
	if seg == nil {
		return
	}
	key := "networks." + n.Name
	switch {
	case seg.Existing && !n.Open && seg.Alias == "":
		c.refuse(key, "Paddock cannot close the networks that a template's own NICs are on; list the VM's nics, or none")
	case seg.Existing && !n.Open:
		c.refuse(key, "Paddock cannot close the server's own VNet %q; describe the network under sdn_config", seg.Alias)
	case n.Open && len(seg.Subnets) > maxOpenSubnets:
		c.refuse(key, "a network with snat can have %d subnets", maxOpenSubnets)
	case n.Exit != "" && len(seg.Subnets) == 0:
		c.refuse(key, "%s would get out through this network, which has no subnet; add one", n.Exit)
	}
}

// checkMounts counts the box's named volumes in volumeUses, and refuses each once, at its second use.
func (c *checker) checkMounts(b *spec.Box, volumeUses map[string]int) {
	for _, m := range b.Mounts {
		switch {
		case m.Kind == spec.MountVolume && m.Source != "":
			volumeUses[m.Source]++
			if volumeUses[m.Source] == 2 {
				c.refuse(b.Key("volumes"), "VMs cannot share the volume %s; serve the files over the network", m.Source)
			}
		case m.Kind == spec.MountBind && !m.ReadOnly:
			c.refuse(b.Key("volumes"), "a VM cannot write to %s on this machine; add :ro to give it a copy", m.Source)
		}
	}
}

func (c *checker) checkMachine(b *spec.Box) {
	c.refuseStated(b, containerOnlySettings(b), "a VM has no equivalent of this; remove it")
	if b.Security.Privileged {
		c.refuse(b.Key("privileged"), "root in a VM has every right over it already; remove this")
	}
	if len(b.Networks) > maxNICs {
		c.refuse(b.Key("networks"), "a VM can have %d NICs", maxNICs)
	}
	if b.Limits.Memory != 0 && b.Limits.Memory < minMemory {
		c.refuse(b.Key("mem_limit"), "a VM needs %d MiB or more", minMemory>>20)
	}
	if b.Limits.CPUs != math.Trunc(b.Limits.CPUs) {
		c.refuse(b.Key("cpus"), "a VM has a whole number of CPUs")
	}
	if b.Machine.NoAgent {
		c.refuseStated(b, agentOnlySettings(b), "this needs the guest agent, and is_sandbox is false")
	}
	if b.Machine.NoAgent || isWindows(b.Machine.OS) {
		c.refuseStated(b, linuxOnlySettings(b), "Paddock sets this up only in a Linux VM that has the guest agent")
	}
	if !hasOneSource(b.Machine) {
		c.refuse(b.Key("x-paddock.vm"), "a VM needs exactly one source: an OVA, a template's tag, or one of the built-in %s",
			strings.Join(spec.BuiltIns(), ", "))
	}
}

// hasOneSource reports whether a machine names exactly one source, and no built-in image that is unknown.
func hasOneSource(m *spec.Machine) bool {
	if _, known := builtInImages[m.BuiltIn]; m.BuiltIn != "" && !known {
		return false
	}
	sources := slices.DeleteFunc([]string{m.BuiltIn, m.OVA, m.Template}, func(source string) bool { return source == "" })
	return len(sources) == 1
}

// containerOnlySettings says which of the settings that mean nothing for a VM the box states.
func containerOnlySettings(b *spec.Box) map[string]bool {
	security, limits := &b.Security, &b.Limits
	return map[string]bool{
		"cap_drop":             security.CapDrop != nil,
		"security_opt":         security.NoNewPrivileges || security.Options != nil,
		"runtime":              security.Runtime != "",
		"pid":                  security.PID != "",
		"ipc":                  security.IPC != "",
		"cgroup":               security.Cgroup != "",
		"sysctls":              len(security.Sysctls) > 0,
		"devices":              security.Devices != nil,
		"gpus":                 security.GPUs != nil,
		"cpuset":               limits.CPUSet != "",
		"cpu_shares":           limits.CPUShares != 0,
		"memswap_limit":        limits.MemoryAndSwap != 0,
		"pids_limit":           limits.Processes > 0,
		"ulimits":              limits.Rlimits != nil,
		"shm_size":             limits.SharedMemory != 0,
		"x-paddock.disk_limit": limits.Disk != 0,
		"read_only":            b.ReadOnly,
		"network_mode":         b.NetworkMode != "",
		"restart":              b.Restart != "" && b.Restart != "no",
		"dns":                  b.DNS.Servers != nil || b.DNS.Search != nil || b.DNS.Options != nil,
		"domainname":           b.Domain != "",
		"platform":             b.Platform != "" && !strings.HasSuffix(b.Platform, "amd64"),
		"ports":                slices.ContainsFunc(b.Ports, func(p spec.Port) bool { return p.Protocol != "tcp" }),
	}
}

// agentOnlySettings says which of the settings that need a guest agent the box states.
func agentOnlySettings(b *spec.Box) map[string]bool {
	return map[string]bool{
		"command":     container.MainCommand(b, nil, nil) != nil,
		"healthcheck": b.Health != nil && !b.Health.Disabled,
		"ports":       b.Ports != nil,
		"user":        b.User != "",
	}
}

// linuxOnlySettings says which of the settings that a shell script carries out the box states.
func linuxOnlySettings(b *spec.Box) map[string]bool {
	return map[string]bool{
		"volumes":     b.Mounts != nil,
		"secrets":     b.Files != nil,
		"hostname":    b.Hostname != "",
		"extra_hosts": b.Hosts != nil,
	}
}

// isWindows reports whether one of Proxmox's OS types is a Windows. All of those, and no others, start with a w.
func isWindows(ostype string) bool { return strings.HasPrefix(ostype, "w") }

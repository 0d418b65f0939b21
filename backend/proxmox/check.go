package proxmox

import (
	"cmp"
	"context"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/spec"
)

const (
	maxNICs = 32
	// maxSubnets fit in a VNet's alias.
	maxSubnets = 8
)

func (p *proxmox) Check(_ context.Context, s *spec.Spec) (found []spec.Problem) {
	refuse := func(key, format string, args ...any) { found = append(found, s.Origin.Problem(key, format, args...)) }
	if settings, err := p.settings(); err == nil && len(settings.pool(cmp.Or(s.Pool, defaultPool))) == 0 {
		refuse("x-paddock.instance_pool_id", "no instance is in the pool %q; add one to PROXMOX_CONFIG_FILE, or name another pool", cmp.Or(s.Pool, defaultPool))
	}
	for _, b := range s.Boxes {
		if b.Machine == nil || b.Machine.OVA == "" {
			continue
		} else if info, err := os.Stat(b.Machine.OVA); err != nil || !info.Mode().IsRegular() {
			refuse(b.Key("x-paddock.vm"), "there is no OVA file at %s", b.Machine.OVA)
		}
	}
	return append(found, refusals(s)...)
}

func (*proxmox) Review(_ context.Context, s *spec.Spec) backend.Review {
	return backend.Review{Refused: refusals(s), Online: (&plan{spec: s}).Online(), OwnKernel: true}
}

// refusals lists what no server could honour.
func refusals(s *spec.Spec) (found []spec.Problem) {
	refuse := func(key, format string, args ...any) { found = append(found, s.Origin.Problem(key, format, args...)) }
	if len(s.Networks) >= maxNICs {
		refuse("networks", "a sandbox can have %d networks, counting one for each VM with an allowlist", maxNICs-1)
	}
	for _, n := range s.Networks {
		switch g := n.Segment; {
		case g == nil:
		case g.Existing && !n.Open && g.Alias == "":
			refuse("networks."+n.Name, "Paddock cannot close the networks that a template's own NICs are on; list the VM's nics, or none")
		case g.Existing && !n.Open:
			refuse("networks."+n.Name, "Paddock cannot close the server's own VNet %q; describe the network under sdn_config", g.Alias)
		case n.Open && len(g.Subnets) > maxSubnets:
			refuse("networks."+n.Name, "a network with snat can have %d subnets", maxSubnets)
		case n.Exit != "" && len(g.Subnets) == 0:
			refuse("networks."+n.Name, "%s would get out through this network, which has no subnet; add one", n.Exit)
		}
	}
	users := map[string]int{}
	for i := range s.Boxes {
		b := &s.Boxes[i]
		if b.Machine == nil {
			refuse(b.Key("x-paddock.vm"), `the service needs the source of its VM, as in "x-paddock: {vm: {built_in: ubuntu24.04}}"`)
			continue
		}
		found = append(found, checkMachine(s, b)...)
		for _, m := range b.Mounts {
			if m.Kind == spec.MountVolume && m.Source != "" {
				if users[m.Source]++; users[m.Source] == 2 {
					refuse(b.Key("volumes"), "VMs cannot share the volume %s; serve the files over the network", m.Source)
				}
			} else if m.Kind == spec.MountBind && !m.ReadOnly {
				refuse(b.Key("volumes"), "a VM cannot write to %s on this machine; add :ro to give it a copy", m.Source)
			}
		}
	}
	return found
}

func checkMachine(s *spec.Spec, b *spec.Box) (found []spec.Problem) {
	refuse := func(why string, keys map[string]bool) {
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if keys[key] {
				found = append(found, s.Origin.Problem(b.Key(key), "%s", why))
			}
		}
	}
	m, sec, limits := b.Machine, &b.Security, &b.Limits
	refuse("a VM has no equivalent of this; remove it", map[string]bool{
		"cap_drop": sec.CapDrop != nil, "security_opt": sec.NoNewPrivileges || sec.Options != nil, "runtime": sec.Runtime != "",
		"pid": sec.PID != "", "ipc": sec.IPC != "", "cgroup": sec.Cgroup != "", "sysctls": len(sec.Sysctls) > 0, "devices": sec.Devices != nil, "gpus": sec.GPUs != nil,
		"cpuset": limits.CPUSet != "", "cpu_shares": limits.CPUShares != 0, "memswap_limit": limits.MemoryAndSwap != 0, "pids_limit": limits.Processes > 0,
		"ulimits": limits.Rlimits != nil, "shm_size": limits.SharedMemory != 0, "x-paddock.disk_limit": limits.Disk != 0,
		"read_only": b.ReadOnly, "network_mode": b.NetworkMode != "", "restart": b.Restart != "" && b.Restart != "no",
		"dns": b.DNS.Servers != nil || b.DNS.Search != nil || b.DNS.Options != nil, "domainname": b.Domain != "",
		"platform": b.Platform != "" && !strings.HasSuffix(b.Platform, "amd64"),
		"ports":    slices.ContainsFunc(b.Ports, func(p spec.Port) bool { return p.Protocol != "tcp" }),
	})
	refuse("root in a VM has every right over it already; remove this", map[string]bool{"privileged": sec.Privileged})
	refuse("a VM can have 32 NICs", map[string]bool{"networks": len(b.Networks) > maxNICs})
	refuse("a VM needs 64 MiB or more", map[string]bool{"mem_limit": limits.Memory != 0 && limits.Memory < 64<<20})
	refuse("a VM has a whole number of CPUs", map[string]bool{"cpus": limits.CPUs != math.Trunc(limits.CPUs)})
	if m.NoAgent {
		refuse("this needs the guest agent, and is_sandbox is false", map[string]bool{
			"command": container.MainCommand(b, nil, nil) != nil, "healthcheck": b.Health != nil && !b.Health.Disabled, "ports": b.Ports != nil, "user": b.User != "",
		})
	}
	if m.NoAgent || isWindows(m.OS) {
		refuse("Paddock sets this up only in a Linux VM that has the guest agent", linuxKeys(b))
	}
	sources := min(len(m.BuiltIn), 1) + min(len(m.OVA), 1) + min(len(m.Template), 1)
	refuse("a VM needs exactly one source: an OVA, a template's tag, or one of the built-in "+strings.Join(spec.BuiltIns(), ", "),
		map[string]bool{"x-paddock.vm": sources != 1 || m.BuiltIn != "" && builtIns[m.BuiltIn].file == ""})
	return found
}

// linuxKeys says which settings the box has of those that a shell script carries out.
func linuxKeys(b *spec.Box) map[string]bool {
	return map[string]bool{"volumes": b.Mounts != nil, "secrets": b.Files != nil, "hostname": b.Hostname != "", "extra_hosts": b.Hosts != nil}
}

func isWindows(ostype string) bool { return strings.HasPrefix(ostype, "w") }

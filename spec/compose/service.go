package compose

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/go-units"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

func (t *translator) box(s types.ServiceConfig) spec.Box {
	b := spec.Box{
		Name: s.Name, Image: s.Image, Platform: s.Platform,
		Entrypoint: s.Entrypoint, Command: s.Command,
		Init: s.Init != nil && *s.Init, Terminal: s.Tty, OpenStdin: s.StdinOpen,
		Env: s.Environment.ToMapping(), User: s.User, Groups: s.GroupAdd, WorkDir: s.WorkingDir, Labels: s.Labels,
		ReadOnly: s.ReadOnly, Hostname: s.Hostname, Domain: s.DomainName,
		DNS:    spec.DNS{Servers: s.DNS, Search: s.DNSSearch, Options: s.DNSOpts},
		Health: health(s.HealthCheck),
	}
	if s.Restart != "no" {
		b.Restart = s.Restart
	}
	if s.GetScale() != 1 {
		t.refuse(b.Key("deploy.replicas"), "a service is exactly one box; write a service for each copy")
	}
	for _, name := range slices.Sorted(maps.Keys(s.DependsOn)) {
		if _, enabled := t.project.Services[name]; enabled {
			b.DependsOn = append(b.DependsOn, spec.Dependency{Box: name, Condition: conditions[s.DependsOn[name].Condition]})
		}
	}
	t.image(&b, s)
	t.security(&b, s)
	t.limits(&b, s)
	t.storage(&b, s)
	t.networking(&b, s)
	return b
}

var conditions = map[string]spec.Condition{
	types.ServiceConditionHealthy:               spec.Healthy,
	types.ServiceConditionCompletedSuccessfully: spec.Completed,
}

func (t *translator) image(b *spec.Box, s types.ServiceConfig) {
	switch {
	case t.flag(s, "x-local"), s.PullPolicy == types.PullPolicyNever:
		b.Pull = spec.PullNever
	case s.PullPolicy == types.PullPolicyAlways:
		b.Pull = spec.PullAlways
	}
	if c := s.Build; c != nil {
		b.Build = &spec.Build{
			Context: c.Context, Dockerfile: c.Dockerfile, Inline: c.DockerfileInline, Target: c.Target, Network: c.Network,
			Args: c.Args.ToMapping(), Labels: c.Labels, NoCache: c.NoCache, Pull: c.Pull,
		}
	}
}

func health(h *types.HealthCheckConfig) *spec.Health {
	if h == nil {
		return nil
	}
	duration := func(d *types.Duration) time.Duration {
		if d == nil {
			return 0
		}
		return time.Duration(*d)
	}
	out := &spec.Health{Interval: duration(h.Interval), Timeout: duration(h.Timeout), StartPeriod: duration(h.StartPeriod)}
	out.SetTest(h.Test)
	out.Disabled = out.Disabled || h.Disable
	if h.Retries != nil {
		out.Retries = int(*h.Retries)
	}
	return out
}

func (t *translator) security(b *spec.Box, s types.ServiceConfig) {
	sec := &b.Security
	*sec = spec.Security{
		CapAdd: capabilities(s.CapAdd), CapDrop: capabilities(s.CapDrop), Privileged: s.Privileged,
		Runtime: s.Runtime, PID: s.Pid, IPC: s.Ipc, Cgroup: s.Cgroup, Sysctls: s.Sysctls,
	}
	for _, option := range s.SecurityOpt {
		name, value := option, "true"
		if i := strings.IndexAny(option, "=:"); i >= 0 {
			name, value = option[:i], option[i+1:]
		}
		switch {
		case name == "no-new-privileges" && (value == "true" || value == "false"):
			sec.NoNewPrivileges = value == "true"
			continue
		case name == "seccomp" && value != "unconfined" && value != "builtin":
			refuse := t.refuse
			if filepath.IsLocal(value) {
				// On a cluster this is a path below the kubelet's own folder.
				t.Cluster.Pods[b.Name], refuse = spec.Pod{Seccomp: value}, t.refuseOffCluster
			}
			if !filepath.IsAbs(value) {
				value = filepath.Join(t.project.WorkingDir, value)
			}
			profile, err := yamlfile.ReadFile(value)
			if err != nil {
				refuse(b.Key("security_opt"), "reading the seccomp profile: %v", err)
				continue
			}
			value = string(profile)
		}
		sec.Options = append(sec.Options, name+"="+value)
	}
	for _, d := range s.Devices {
		sec.Devices = append(sec.Devices, spec.Device{Source: d.Source, Target: cmp.Or(d.Target, d.Source), Permissions: cmp.Or(d.Permissions, "rwm")})
	}
	requests := slices.Clone(s.Gpus)
	for i := range requests {
		requests[i].Capabilities = append(slices.Clone(requests[i].Capabilities), "gpu")
	}
	if s.Deploy != nil && s.Deploy.Resources.Reservations != nil {
		requests = append(requests, s.Deploy.Resources.Reservations.Devices...)
	}
	for _, r := range requests {
		sec.GPUs = append(sec.GPUs, spec.GPU{Driver: r.Driver, Count: int(r.Count), IDs: r.IDs, Capabilities: r.Capabilities, Options: r.Options})
	}
}

func capabilities(names []string) (out []string) {
	for _, name := range names {
		out = append(out, strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
	}
	return out
}

func (t *translator) limits(b *spec.Box, s types.ServiceConfig) {
	l := &b.Limits
	*l = spec.Limits{
		CPUs: cpus(s.CPUS), CPUSet: s.CPUSet, CPUShares: s.CPUShares,
		Memory: int64(s.MemLimit), MemoryAndSwap: int64(s.MemSwapLimit), Reservation: int64(s.MemReservation),
		Processes: s.PidsLimit, SharedMemory: int64(s.ShmSize),
	}
	if s.CPUQuota > 0 && l.CPUs == 0 {
		l.CPUs = float64(s.CPUQuota) / float64(cmp.Or(s.CPUPeriod, 100_000))
	}
	if s.Deploy != nil {
		if r := s.Deploy.Resources.Limits; r != nil {
			l.CPUs = cmp.Or(cpus(float32(r.NanoCPUs)), l.CPUs)
			l.Memory = cmp.Or(int64(r.MemoryBytes), l.Memory)
			l.Processes = cmp.Or(r.Pids, l.Processes)
		}
		if r := s.Deploy.Resources.Reservations; r != nil {
			l.Reservation = cmp.Or(int64(r.MemoryBytes), l.Reservation)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Ulimits)) {
		u := s.Ulimits[name]
		l.Rlimits = append(l.Rlimits, spec.Rlimit{Name: name, Soft: int64(cmp.Or(u.Single, u.Soft)), Hard: int64(cmp.Or(u.Single, u.Hard))})
	}
	disk := func(key string, value any) {
		var err error
		if l.Disk, err = units.RAMInBytes(fmt.Sprint(value)); err != nil || l.Disk <= 0 {
			t.refuse(b.Key(key), "%q is not a size; write one such as 512m or 10g", fmt.Sprint(value))
		}
	}
	if size, ok := s.StorageOpt["size"]; ok {
		disk("storage_opt.size", size)
	}
	own, _ := s.Extensions["x-paddock"].(map[string]any)
	if size, ok := own["disk_limit"]; ok {
		disk("x-paddock.disk_limit", size)
	}
}

// cpus undoes the rounding of compose-go's float32, so that 0.1 stays 0.1.
func cpus(n float32) (exact float64) {
	_, _ = fmt.Sscan(fmt.Sprint(n), &exact)
	return exact
}

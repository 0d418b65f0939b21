package compose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"paddock/spec"
)

func (t *translator) readService(s types.ServiceConfig) spec.Box {
	b := spec.Box{
		Name: s.Name, Image: s.Image, Platform: s.Platform,
		Entrypoint: s.Entrypoint, Command: s.Command,
		Init: s.Init != nil && *s.Init, Terminal: s.Tty, OpenStdin: s.StdinOpen,
		Env: s.Environment.ToMapping(), User: s.User, Groups: s.GroupAdd, WorkDir: s.WorkingDir, Labels: s.Labels,
		ReadOnly: s.ReadOnly, Hostname: s.Hostname, Domain: s.DomainName,
		DNS:    spec.DNS{Servers: s.DNS, Search: s.DNSSearch, Options: s.DNSOpts},
		Hosts:  extraHosts(s),
		Health: healthCheck(s.HealthCheck),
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
	t.readImage(&b, s)
	t.readSecurity(&b, s)
	t.readLimits(&b, s)
	t.readStorage(&b, s)
	t.readAttachments(&b, s)
	t.readPorts(&b, s)
	t.readBoxExtension(&b, s)
	return b
}

var conditions = map[string]spec.Condition{
	types.ServiceConditionHealthy:               spec.Healthy,
	types.ServiceConditionCompletedSuccessfully: spec.Completed,
}

func (t *translator) readImage(b *spec.Box, s types.ServiceConfig) {
	switch {
	case t.readFlag(s, "x-local"), s.PullPolicy == types.PullPolicyNever:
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

func healthCheck(h *types.HealthCheckConfig) *spec.Health {
	if h == nil {
		return nil
	}
	duration := func(d *types.Duration) time.Duration {
		if d == nil {
			return 0
		}
		return time.Duration(*d)
	}
	health := &spec.Health{Interval: duration(h.Interval), Timeout: duration(h.Timeout), StartPeriod: duration(h.StartPeriod)}
	health.SetTest(h.Test)
	health.Disabled = health.Disabled || h.Disable
	if h.Retries != nil {
		health.Retries = int(*h.Retries)
	}
	return health
}

// defaultCPUPeriod is Docker's cpu_period, in microseconds.
const defaultCPUPeriod = 100_000

func (t *translator) readLimits(b *spec.Box, s types.ServiceConfig) {
	l := &b.Limits
	*l = spec.Limits{
		CPUs: exactCPUs(s.CPUS), CPUSet: s.CPUSet, CPUShares: s.CPUShares,
		Memory: int64(s.MemLimit), MemoryAndSwap: int64(s.MemSwapLimit), Reservation: int64(s.MemReservation),
		Processes: s.PidsLimit, SharedMemory: int64(s.ShmSize),
	}
	if s.CPUQuota > 0 && l.CPUs == 0 {
		l.CPUs = float64(s.CPUQuota) / float64(cmp.Or(s.CPUPeriod, defaultCPUPeriod))
	}
	if s.Deploy != nil {
		if r := s.Deploy.Resources.Limits; r != nil {
			l.CPUs = cmp.Or(exactCPUs(float32(r.NanoCPUs)), l.CPUs)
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
	if size, ok := s.StorageOpt["size"]; ok {
		l.Disk = t.value(b.Key("storage_opt.size"), size).Size()
	}
}

// exactCPUs undoes the rounding of compose-go's float32, so that 0.1 stays 0.1.
func exactCPUs(n float32) (exact float64) {
	_, _ = fmt.Sscan(fmt.Sprint(n), &exact)
	return exact
}

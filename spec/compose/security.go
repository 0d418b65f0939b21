package compose

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

func (t *translator) readSecurity(b *spec.Box, s types.ServiceConfig) {
	b.Security = spec.Security{
		CapAdd:     capabilities(s.CapAdd),
		CapDrop:    capabilities(s.CapDrop),
		Privileged: s.Privileged,
		Runtime:    s.Runtime,
		PID:        s.Pid,
		IPC:        s.Ipc,
		Cgroup:     s.Cgroup,
		Sysctls:    s.Sysctls,
		Devices:    devices(s),
		GPUs:       gpus(s),
	}
	for _, option := range s.SecurityOpt {
		t.readSecurityOption(b, option)
	}
}

// readSecurityOption reads one item of security_opt, which is NAME, NAME=VALUE or NAME:VALUE.
func (t *translator) readSecurityOption(b *spec.Box, option string) {
	name, value := option, "true"
	if i := strings.IndexAny(option, "=:"); i >= 0 {
		name, value = option[:i], option[i+1:]
	}
	switch {
	case name == "no-new-privileges" && (value == "true" || value == "false"):
		b.Security.NoNewPrivileges = value == "true"
	case name == "seccomp" && value != "unconfined" && value != "builtin":
		t.readSeccompProfile(b, value)
	default:
		b.Security.Options = append(b.Security.Options, name+"="+value)
	}
}

// readSeccompProfile copies the text of a profile into the box's options.
func (t *translator) readSeccompProfile(b *spec.Box, file string) {
	refuse := t.refuse
	if filepath.IsLocal(file) {
		// On a cluster this is a path below the kubelet's own directory, so the file need not be here.
		t.Cluster.Pods[b.Name] = spec.Pod{Seccomp: file}
		refuse = t.refuseOffCluster
	}
	text, err := yamlfile.ReadFile(yamlfile.Resolve(t.project.WorkingDir, file))
	if err != nil {
		refuse(b.Key("security_opt"), "reading the seccomp profile: %v", err)
		return
	}
	b.Security.Options = append(b.Security.Options, "seccomp="+string(text))
}

// capabilities returns the names in upper case, and without "CAP_".
func capabilities(names []string) (normalised []string) {
	for _, name := range names {
		normalised = append(normalised, strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
	}
	return normalised
}

func devices(s types.ServiceConfig) (all []spec.Device) {
	for _, d := range s.Devices {
		all = append(all, spec.Device{Source: d.Source, Target: cmp.Or(d.Target, d.Source), Permissions: cmp.Or(d.Permissions, "rwm")})
	}
	return all
}

// gpus returns the requests under gpus, and then those under deploy.resources.reservations.devices.
func gpus(s types.ServiceConfig) (all []spec.GPU) {
	requests := slices.Clone(s.Gpus)
	for i := range requests {
		requests[i].Capabilities = append(slices.Clone(requests[i].Capabilities), "gpu")
	}
	if s.Deploy != nil && s.Deploy.Resources.Reservations != nil {
		requests = append(requests, s.Deploy.Resources.Reservations.Devices...)
	}
	for _, r := range requests {
		all = append(all, spec.GPU{Driver: r.Driver, Count: int(r.Count), IDs: r.IDs, Capabilities: r.Capabilities, Options: r.Options})
	}
	return all
}

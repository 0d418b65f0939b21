package helm

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"paddock/internal/isolation/finding"
	"paddock/spec"
)

// ExaminePod returns the findings about a pod. The Key of each is the field that it is about.
func ExaminePod(p *core.PodSpec) []spec.Finding {
	var findings findingSet
	if p.HostNetwork || p.HostPID || p.HostIPC {
		findings.add(finding.HostNamespace, "hostNetwork",
			"the pod shares its node's network, processes or memory (H0); remove hostNetwork, hostPID and hostIPC")
	}
	// Kubernetes mounts a token unless it is told not to.
	if p.AutomountServiceAccountToken == nil || *p.AutomountServiceAccountToken {
		findings.add(finding.ClusterToken, "automountServiceAccountToken", "the pod gets its service account's token")
	}
	for _, v := range p.Volumes {
		findings.examineVolume(v)
	}
	for _, c := range slices.Concat(p.InitContainers, p.Containers) {
		findings.examineContainer(p, c)
	}
	return findings
}

// A findingSet is a list to which add adds no finding twice.
type findingSet []spec.Finding

func (s *findingSet) add(rule finding.Rule, key, format string, args ...any) {
	f := rule.Of("", spec.Problem{Key: key, Message: fmt.Sprintf(format, args...)})
	if !slices.Contains(*s, f) {
		*s = append(*s, f)
	}
}

func (s *findingSet) examineVolume(v core.Volume) {
	if v.HostPath != nil {
		s.add(finding.WritableMount, "volumes",
			"the volume %s is a folder of the node's (H0); use an emptyDir, or put the files in the image", v.Name)
	}
	isToken := func(p core.VolumeProjection) bool { return p.ServiceAccountToken != nil }
	if v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, isToken) {
		s.add(finding.ClusterToken, "volumes", "the volume %s holds a service account's token", v.Name)
	}
	private := v.EmptyDir != nil || v.Image != nil || v.Ephemeral != nil || v.DownwardAPI != nil || v.ConfigMap != nil ||
		v.VolumeSource == core.VolumeSource{} // which Kubernetes takes for an emptyDir
	if !private && v.HostPath == nil {
		s.add(finding.ClusterVolume, "volumes", "the volume %s may hold secrets, or be shared with other samples", v.Name)
	}
}

func (s *findingSet) examineContainer(p *core.PodSpec, c core.Container) {
	for _, f := range finding.Rights(&spec.Box{Security: dockerSecurity(p, c.SecurityContext)}) {
		s.add(finding.ByID(f.Rule), "securityContext", "%s; %s", f.Message, f.Fix)
	}
	if slices.ContainsFunc(c.Ports, func(port core.ContainerPort) bool { return port.HostPort != 0 }) {
		s.add(finding.OpenPort, "ports", "a port is published on the node; remove hostPort")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
		if isDevice := strings.Contains(string(name), "/"); isDevice {
			s.add(finding.Device, "resources", "%s puts a driver of the node's within the box's reach", name)
		}
	}
}

// dockerSecurity states a container's privileges in Docker's terms, which the rules for findings are written in.
func dockerSecurity(p *core.PodSpec, c *core.SecurityContext) spec.Security {
	var security spec.Security
	if p.RuntimeClassName != nil {
		security.Runtime = *p.RuntimeClassName
	}
	if c != nil {
		addSecurityContext(&security, c)
	}
	if podWide := p.SecurityContext; podWide != nil {
		addSecurityContext(&security, &core.SecurityContext{
			SeccompProfile:  podWide.SeccompProfile,
			AppArmorProfile: podWide.AppArmorProfile,
			SELinuxOptions:  podWide.SELinuxOptions,
		})
	}
	return security
}

func addSecurityContext(security *spec.Security, c *core.SecurityContext) {
	if c.Privileged != nil && *c.Privileged {
		security.Privileged = true
	}
	if c.SeccompProfile != nil && c.SeccompProfile.Type == core.SeccompProfileTypeUnconfined {
		security.Options = append(security.Options, "seccomp=unconfined")
	}
	if c.AppArmorProfile != nil && c.AppArmorProfile.Type == core.AppArmorProfileTypeUnconfined {
		security.Options = append(security.Options, "apparmor=unconfined")
	}
	if c.ProcMount != nil && *c.ProcMount == core.UnmaskedProcMount {
		security.Options = append(security.Options, "systempaths=unconfined")
	}
	if c.SELinuxOptions != nil {
		security.Options = append(security.Options, "label=type:"+c.SELinuxOptions.Type)
	}
	if c.Capabilities != nil {
		for _, name := range c.Capabilities.Add {
			security.CapAdd = append(security.CapAdd, strings.TrimPrefix(strings.ToUpper(string(name)), "CAP_"))
		}
	}
}

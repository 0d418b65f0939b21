package helm

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"paddock/internal/isolation/finding"
	"paddock/spec"
)

// OpensNetwork reports whether a policy among the objects may give a box a way out.
func (r *Release) OpensNetwork() bool {
	return slices.ContainsFunc(slices.Concat(r.Before, r.Objects, r.After), func(m *unstructured.Unstructured) bool {
		return isPolicy(m) && (field(m, "spec", "egress") != nil || m.Object["specs"] != nil)
	})
}

func isPolicy(m *unstructured.Unstructured) bool {
	return strings.Contains(m.GetKind(), "NetworkPolicy")
}

func field(m *unstructured.Unstructured, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(m.Object, path...)
	return value
}

// Examine returns the findings about all that the templates make, placed at at.
func (r *Release) Examine(at spec.Problem) (found []spec.Finding) {
	add := func(box, what string, more ...spec.Finding) {
		for _, f := range more {
			f.Box, f.Key, f.Line, f.Message = box, at.Key, at.Line, what+": "+f.Message
			found = append(found, f)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Pods)) {
		add(name, "the pod of "+name, ExaminePod(&r.Pods[name].Spec)...)
	}
	for _, m := range slices.Concat(r.Before, r.Objects, r.After) {
		what, kind := m.GetKind()+" "+m.GetName(), m.GetKind()
		add("", what, finding.ExtraResource.Of("", spec.Problem{Message: "the object is made as it is written, outside Paddock's rules"}))
		switch service := field(m, "spec", "type"); {
		case kind == "Ingress", kind == "Service" && (service == "NodePort" || service == "LoadBalancer"), isPolicy(m) && field(m, "spec", "ingress") != nil:
			add("", what, finding.OpenPort.Of("", spec.Problem{Message: "it may let others reach a box; remove it, or admit only the sandbox's own pods"}))
		case kind == "PersistentVolume" && (field(m, "spec", "hostPath") != nil || field(m, "spec", "local") != nil):
			add("", what, finding.WritableMount.Of("", spec.Problem{Message: "it is a folder of the node's (H0); use a storage class"}))
		}
		for _, pod := range podsIn(m.Object["spec"]) {
			add("", what, ExaminePod(pod)...)
		}
	}
	return found
}

// podsIn finds the pods' specs in an object of any kind.
func podsIn(value any) (pods []*core.PodSpec) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			pods = append(pods, podsIn(item)...)
		}
	case map[string]any:
		if v["containers"] == nil {
			for _, name := range slices.Sorted(maps.Keys(v)) {
				pods = append(pods, podsIn(v[name])...)
			}
			break
		}
		text, _ := json.Marshal(v)
		pod := new(core.PodSpec)
		_ = json.Unmarshal(text, pod) // it reads all that it can, and a cluster refuses the rest
		return []*core.PodSpec{pod}
	}
	return pods
}

// ExaminePod returns the findings about a pod. The Key of each is the field that it is about.
func ExaminePod(p *core.PodSpec) (found []spec.Finding) {
	add := func(when bool, r finding.Rule, key, format string, args ...any) {
		if f := r.Of("", spec.Problem{Key: key, Message: fmt.Sprintf(format, args...)}); when && !slices.Contains(found, f) {
			found = append(found, f)
		}
	}
	add(p.HostNetwork || p.HostPID || p.HostIPC, finding.HostNamespace, "hostNetwork", "the pod shares its node's network, processes or memory (H0); remove hostNetwork, hostPID and hostIPC")
	// Kubernetes mounts a token unless it is told not to.
	add(p.AutomountServiceAccountToken == nil || *p.AutomountServiceAccountToken, finding.ClusterToken, "automountServiceAccountToken", "the pod gets its service account's token")
	for _, v := range p.Volumes {
		own := v.EmptyDir != nil || v.Image != nil || v.Ephemeral != nil || v.DownwardAPI != nil || v.ConfigMap != nil || v.VolumeSource == core.VolumeSource{}
		token := v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s core.VolumeProjection) bool { return s.ServiceAccountToken != nil })
		add(v.HostPath != nil, finding.WritableMount, "volumes", "the volume %s is a folder of the node's (H0); use an emptyDir, or put the files in the image", v.Name)
		add(token, finding.ClusterToken, "volumes", "the volume %s holds a service account's token", v.Name)
		add(!own && v.HostPath == nil, finding.ClusterVolume, "volumes", "the volume %s may hold secrets, or be shared with other samples", v.Name)
	}
	for _, c := range slices.Concat(p.InitContainers, p.Containers) {
		for _, f := range finding.Rights(asBox(p, c.SecurityContext)) {
			add(true, finding.Named(f.Rule), "securityContext", "%s; %s", f.Message, f.Fix)
		}
		add(slices.ContainsFunc(c.Ports, func(p core.ContainerPort) bool { return p.HostPort != 0 }), finding.OpenPort, "ports", "a port is published on the node; remove hostPort")
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
			add(strings.Contains(string(name), "/"), finding.Device, "resources", "%s puts a driver of the node's within the box's reach", name)
		}
	}
	return found
}

// asBox says a container's rights in Docker's words.
func asBox(p *core.PodSpec, c *core.SecurityContext) *spec.Box {
	var b spec.Box
	sec := &b.Security
	if p.RuntimeClassName != nil {
		sec.Runtime = *p.RuntimeClassName
	}
	option := func(when bool, text string) {
		if when {
			sec.Options = append(sec.Options, text)
		}
	}
	contexts := []*core.SecurityContext{c}
	if all := p.SecurityContext; all != nil {
		contexts = append(contexts, &core.SecurityContext{SeccompProfile: all.SeccompProfile, AppArmorProfile: all.AppArmorProfile, SELinuxOptions: all.SELinuxOptions})
	}
	for _, c := range contexts {
		if c == nil {
			continue
		}
		sec.Privileged = sec.Privileged || c.Privileged != nil && *c.Privileged
		option(c.SeccompProfile != nil && c.SeccompProfile.Type == core.SeccompProfileTypeUnconfined, "seccomp=unconfined")
		option(c.AppArmorProfile != nil && c.AppArmorProfile.Type == core.AppArmorProfileTypeUnconfined, "apparmor=unconfined")
		option(c.ProcMount != nil && *c.ProcMount == core.UnmaskedProcMount, "systempaths=unconfined")
		if c.SELinuxOptions != nil {
			option(true, "label=type:"+c.SELinuxOptions.Type)
		}
		if c.Capabilities != nil {
			for _, name := range c.Capabilities.Add {
				sec.CapAdd = append(sec.CapAdd, strings.TrimPrefix(strings.ToUpper(string(name)), "CAP_"))
			}
		}
	}
	return &b
}

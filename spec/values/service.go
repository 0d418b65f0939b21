package values

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"paddock/internal/isolation/finding"
	"paddock/spec"
)

func (t *translator) service(name string, service object) {
	b := t.container(name, service, service.Get("env").List())
	if !service.Get("resources").Stated() {
		b.Limits = spec.Limits{CPUs: 0.5, Memory: 2 << 30}
	}
	switch class := cmp.Or(service.Get("runtimeClassName").Text(), "gvisor"); class {
	case "gvisor":
		b.Security.Runtime = "runsc"
	case "CLUSTER_DEFAULT":
	default:
		b.Security.Runtime = class
	}
	if b.Hostname = t.prefix + "-" + name + "-0"; len(b.Hostname) > 63 {
		b.Hostname = name
	}
	t.attach(&b, service)
	t.mounts(&b, service)
	t.place(&b, service)
	t.probes(&b, service)

	// Init containers share nothing with their service but its place on the
	// network, so each is a box that the next waits for.
	var before []spec.Box
	for _, item := range service.Get("initContainers").List() {
		o := item.Object()
		step := t.container(name+"-init-"+o.Get("name").Text(), o, nil)
		o.Done(unknownKey)
		step.Security.Runtime, step.Offline, step.DependsOn = b.Security.Runtime, b.Offline, b.DependsOn
		t.place(&step, service)
		t.Origin.Keys[step.Key("runtime")] = b.Key("runtimeClassName")
		for _, a := range b.Networks {
			step.Networks = append(step.Networks, spec.Attachment{Network: a.Network})
		}
		b.DependsOn, before = []spec.Dependency{{Box: step.Name, Condition: spec.Completed}}, append(before, step)
	}
	for _, key := range []string{"hostNetwork", "hostPID", "hostIPC"} {
		if service.Fields[key] == true { // which is refused too
			t.Origin.Findings = append(t.Origin.Findings, finding.HostNamespace.Of(name, t.Origin.Problem(b.Key(key), "the box would share this namespace with its node (H0)")))
		}
	}
	service.Done(unknownKey)
	t.Boxes = slices.Concat(t.Boxes, []spec.Box{b}, before)
}

// composeKeys says where a values file has what backends know by Compose's keys.
var composeKeys = map[string]string{
	"image": "image", "working_dir": "workingDir", "runtime": "runtimeClassName", "privileged": "securityContext.privileged",
	"cap_add": "securityContext.capabilities", "mem_limit": "resources.limits.memory", "cpus": "resources.limits.cpu",
	"deploy.resources.reservations.devices": "resources.limits", "security_opt": "securityContext.seccompProfile", "securityContext": "securityContext",
}

// container reads what services and init containers have in common.
func (t *translator) container(name string, o object, env []value) spec.Box {
	b := spec.Box{
		Name: name, Image: o.Get("image").Text(), WorkDir: o.Get("workingDir").Text(),
		Env: map[string]string{"AGENT_ENV": t.prefix}, Health: &spec.Health{Disabled: true}, // Kubernetes runs no image's own check
	}
	for compose, own := range composeKeys {
		t.Origin.Keys[b.Key(compose)] = o.Key + "." + own
	}
	t.Origin.Keys["services."+name] = o.Key
	for _, item := range env {
		variable := item.Object()
		if name := variable.Get("name"); name.Stated() {
			b.Env[name.Text()] = expand(variable.Get("value").Text(), b.Env)
		} else {
			name.Refuse("each variable needs a name")
		}
		variable.Done(unknownKey)
	}
	b.Entrypoint, b.Command = o.Get("command").Texts(), o.Get("args").Texts()
	for _, words := range [][]string{b.Entrypoint, b.Command} {
		for i := range words {
			words[i] = expand(words[i], b.Env)
		}
	}
	policy, known := o.Get("imagePullPolicy"), false
	if b.Pull, known = map[string]spec.PullPolicy{"": "", "IfNotPresent": "", "Never": spec.PullNever, "Always": spec.PullAlways}[policy.Text()]; !known {
		policy.Refuse("this must be Always, IfNotPresent or Never")
	}
	t.offCluster(func() {
		resources(&b, o.Get("resources").Object())
		security(&b, o.Get("securityContext").Object())
	})
	pod := spec.Pod{Spec: maps.Clone(t.everyPod), Container: map[string]any{}, Labels: map[string]string{}}
	o.Pass("imagePullPolicy resources securityContext", pod.Container)
	t.Cluster.Pods[name] = pod
	return b
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand follows Kubernetes: $(NAME) is a variable if there is one, and $$ is $.
func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		} else if value, set := env[match[2:len(match)-1]]; set {
			return value
		}
		return match
	})
}

func resources(b *spec.Box, o object) {
	const gpu = "nvidia.com/gpu"
	limits, requests := o.Get("limits").Object(), o.Get("requests").Object()
	b.Limits = spec.Limits{
		CPUs: float64(quantity(limits.Get("cpu")).MilliValue()) / 1000, Memory: quantity(limits.Get("memory")).Value(),
		Disk: quantity(limits.Get("ephemeral-storage")).Value(), Reservation: quantity(requests.Get("memory")).Value(),
	}
	if count := limits.Get(gpu).Number(math.MaxInt16); count > 0 {
		b.Security.GPUs = []spec.GPU{{Driver: "nvidia", Count: count, Capabilities: []string{"gpu"}}}
	}
	// These only choose a node.
	for _, name := range []string{"cpu", "ephemeral-storage", gpu} {
		quantity(requests.Get(name))
	}
	limits.Done(unknownKey)
	requests.Done(unknownKey)
	o.Done(unknownKey)
}

func security(b *spec.Box, o object) {
	user, group, escalation := o.Get("runAsUser"), o.Get("runAsGroup"), o.Get("allowPrivilegeEscalation")
	uid := user.Number(math.MaxInt32)
	if b.User = user.Text(); group.Data != nil {
		group.Number(math.MaxInt32)
		b.User += ":" + group.Text()
	}
	if nonRoot := o.Get("runAsNonRoot"); nonRoot.Flag() && uid == 0 {
		nonRoot.Refuse("here this needs a runAsUser above 0 beside it")
	} else if group.Data != nil && user.Data == nil {
		group.Refuse("here this needs runAsUser beside it")
	}
	sec := &b.Security
	b.ReadOnly, sec.Privileged = o.Get("readOnlyRootFilesystem").Flag(), o.Get("privileged").Flag()
	sec.NoNewPrivileges = escalation.Data != nil && !escalation.Flag()

	capabilities := o.Get("capabilities").Object()
	for key, to := range map[string]*[]string{"add": &sec.CapAdd, "drop": &sec.CapDrop} {
		for _, name := range capabilities.Get(key).Texts() {
			*to = append(*to, strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
		}
	}
	capabilities.Done(unknownKey)

	seccomp := o.Get("seccompProfile").Object()
	switch kind := seccomp.Get("type"); kind.Text() {
	case "", "RuntimeDefault":
	case "Unconfined":
		sec.Options = []string{"seccomp=unconfined"}
	default:
		kind.Refuse("only RuntimeDefault and Unconfined have a meaning without a cluster")
	}
	seccomp.Done(unknownKey)
	o.Done(unknownKey)
}

package values

import (
	"cmp"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"paddock/spec"
)

func (t *translator) service(name string, service object) {
	b := t.container(name, service, service.get("env").list())
	if !service.get("resources").stated() {
		b.Limits = spec.Limits{CPUs: 0.5, Memory: 2 << 30}
	}
	switch class := cmp.Or(service.get("runtimeClassName").text(), "gvisor"); class {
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
	for _, item := range service.get("initContainers").list() {
		o := item.object()
		step := t.container(name+"-init-"+o.get("name").text(), o, nil)
		o.done()
		step.Security.Runtime, step.Offline, step.DependsOn = b.Security.Runtime, b.Offline, b.DependsOn
		t.place(&step, service)
		t.Origin.Keys[step.Key("runtime")] = b.Key("runtimeClassName")
		for _, a := range b.Networks {
			step.Networks = append(step.Networks, spec.Attachment{Network: a.Network})
		}
		b.DependsOn, before = []spec.Dependency{{Box: step.Name, Condition: spec.Completed}}, append(before, step)
	}
	service.done()
	t.Boxes = slices.Concat(t.Boxes, []spec.Box{b}, before)
}

// composeKeys says where a values file has what backends know by Compose's keys.
var composeKeys = map[string]string{
	"image": "image", "working_dir": "workingDir", "runtime": "runtimeClassName", "privileged": "securityContext.privileged",
	"cap_add": "securityContext.capabilities", "mem_limit": "resources.limits.memory", "cpus": "resources.limits.cpu",
	"deploy.resources.reservations.devices": "resources.limits",
}

// container reads what services and init containers have in common.
func (t *translator) container(name string, o object, env []value) spec.Box {
	b := spec.Box{
		Name: name, Image: o.get("image").text(), WorkDir: o.get("workingDir").text(),
		Env: map[string]string{"AGENT_ENV": t.prefix}, Health: &spec.Health{Disabled: true}, // Kubernetes runs no image's own check
	}
	for compose, own := range composeKeys {
		t.Origin.Keys[b.Key(compose)] = o.key + "." + own
	}
	for _, item := range env {
		variable := item.object()
		if name := variable.get("name"); name.stated() {
			b.Env[name.text()] = expand(variable.get("value").text(), b.Env)
		} else {
			name.refuse("each variable needs a name")
		}
		variable.done()
	}
	b.Entrypoint, b.Command = o.get("command").texts(), o.get("args").texts()
	for _, words := range [][]string{b.Entrypoint, b.Command} {
		for i := range words {
			words[i] = expand(words[i], b.Env)
		}
	}
	policy, known := o.get("imagePullPolicy"), false
	if b.Pull, known = map[string]spec.PullPolicy{"": "", "IfNotPresent": "", "Never": spec.PullNever, "Always": spec.PullAlways}[policy.text()]; !known {
		policy.refuse("this must be Always, IfNotPresent or Never")
	}
	t.offCluster(func() {
		resources(&b, o.get("resources").object())
		security(&b, o.get("securityContext").object())
	})
	pod := spec.Pod{Spec: maps.Clone(t.everyPod), Container: map[string]any{}, Labels: map[string]string{}}
	o.pass("imagePullPolicy resources securityContext", pod.Container)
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
	limits, requests := o.get("limits").object(), o.get("requests").object()
	b.Limits = spec.Limits{
		CPUs: float64(limits.get("cpu").quantity().MilliValue()) / 1000, Memory: limits.get("memory").quantity().Value(),
		Disk: limits.get("ephemeral-storage").quantity().Value(), Reservation: requests.get("memory").quantity().Value(),
	}
	if count := limits.get(gpu).number(math.MaxInt16); count > 0 {
		b.Security.GPUs = []spec.GPU{{Driver: "nvidia", Count: count, Capabilities: []string{"gpu"}}}
	}
	// These only choose a node.
	for _, name := range []string{"cpu", "ephemeral-storage", gpu} {
		requests.get(name).quantity()
	}
	limits.done()
	requests.done()
	o.done()
}

func security(b *spec.Box, o object) {
	user, group, escalation := o.get("runAsUser"), o.get("runAsGroup"), o.get("allowPrivilegeEscalation")
	uid := user.number(math.MaxInt32)
	if b.User = user.text(); group.data != nil {
		group.number(math.MaxInt32)
		b.User += ":" + group.text()
	}
	if nonRoot := o.get("runAsNonRoot"); nonRoot.flag() && uid == 0 {
		nonRoot.refuse("here this needs a runAsUser above 0 beside it")
	} else if group.data != nil && user.data == nil {
		group.refuse("here this needs runAsUser beside it")
	}
	sec := &b.Security
	b.ReadOnly, sec.Privileged = o.get("readOnlyRootFilesystem").flag(), o.get("privileged").flag()
	sec.NoNewPrivileges = escalation.data != nil && !escalation.flag()

	capabilities := o.get("capabilities").object()
	for key, to := range map[string]*[]string{"add": &sec.CapAdd, "drop": &sec.CapDrop} {
		for _, name := range capabilities.get(key).texts() {
			*to = append(*to, strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
		}
	}
	capabilities.done()

	seccomp := o.get("seccompProfile").object()
	switch kind := seccomp.get("type"); kind.text() {
	case "", "RuntimeDefault":
	case "Unconfined":
		sec.Options = []string{"seccomp=unconfined"}
	default:
		kind.refuse("only RuntimeDefault and Unconfined have a meaning without a cluster")
	}
	seccomp.done()
	o.done()
}

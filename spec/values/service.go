package values

import (
	"maps"
	"math"
	"regexp"
	"slices"

	"paddock/internal/isolation/finding"
	"paddock/spec"
)

// maxHostname is the length of the longest DNS label.
const maxHostname = 63

// readService adds the box of a service, and a box for each of its init containers.
func (t *translator) readService(name string, service object) {
	b := t.readContainer(name, service, service.Get("env").List())
	if !service.Get("resources").Stated() {
		b.Limits = spec.Limits{CPUs: 0.5, Memory: 2 << 30} // These are the chart's defaults.
	}
	t.readRuntime(&b, service)
	b.Hostname = t.prefix + "-" + name + "-0"
	if len(b.Hostname) > maxHostname {
		b.Hostname = name
	}
	t.readAttachments(&b, service)
	t.readMounts(&b, service)
	t.readPlacement(&b, service)
	t.readProbes(&b, service)
	initBoxes := t.readInitContainers(&b, service)
	for _, key := range []string{"hostNetwork", "hostPID", "hostIPC"} {
		if service.Fields[key] == true { // The key stays unread, so it is refused too.
			p := t.Origin.Problem(b.Key(key), "the box would share this namespace with its node (H0)")
			t.Origin.Findings = append(t.Origin.Findings, finding.HostNamespace.Of(name, p))
		}
	}
	service.RefuseUnread(unknownKey)
	t.Boxes = slices.Concat(t.Boxes, []spec.Box{b}, initBoxes)
}

// readRuntime reads a service's runtime class. A cluster gets the class, and other backends the runtime that it stands for.
func (t *translator) readRuntime(b *spec.Box, service object) {
	value := service.Get("runtimeClassName")
	class := value.Text()
	if value.Stated() {
		t.Cluster.Pods[b.Name].Spec["runtimeClassName"] = class
	}
	switch class {
	case "", "gvisor":
		b.Security.Runtime = "runsc"
	case "CLUSTER_DEFAULT":
	default:
		b.Security.Runtime = class
	}
}

// copyRuntime gives the box of an init container the runtime of its service's box.
func (t *translator) copyRuntime(step, b *spec.Box) {
	step.Security.Runtime = b.Security.Runtime
	if class, stated := t.Cluster.Pods[b.Name].Spec["runtimeClassName"]; stated {
		t.Cluster.Pods[step.Name].Spec["runtimeClassName"] = class
	}
	t.Origin.Keys[step.Key("runtime")] = b.Key("runtimeClassName")
}

// readInitContainers returns a box for each init container. They share nothing with their service but its
// networks and nodes, so each is a box that the next waits for, and b waits for the last.
func (t *translator) readInitContainers(b *spec.Box, service object) (boxes []spec.Box) {
	for _, item := range service.Get("initContainers").List() {
		o := item.Object()
		step := t.readContainer(b.Name+"-init-"+o.Get("name").Text(), o, nil)
		o.RefuseUnread(unknownKey)
		t.copyRuntime(&step, b)
		step.Offline = b.Offline
		step.DependsOn = b.DependsOn
		t.readPlacement(&step, service)
		for _, a := range b.Networks {
			step.Networks = append(step.Networks, spec.Attachment{Network: a.Network})
		}
		b.DependsOn = []spec.Dependency{{Box: step.Name, Condition: spec.Completed}}
		boxes = append(boxes, step)
	}
	return boxes
}

// composeKeys translates the keys of a compose service, by which backends name a setting, into the keys of a container.
var composeKeys = map[string]string{
	"image":           "image",
	"working_dir":     "workingDir",
	"runtime":         "runtimeClassName",
	"privileged":      "securityContext.privileged",
	"cap_add":         "securityContext.capabilities",
	"security_opt":    "securityContext.seccompProfile",
	"securityContext": "securityContext",
	"mem_limit":       "resources.limits.memory",
	"cpus":            "resources.limits.cpu",

	"deploy.resources.reservations.devices": "resources.limits",
}

var pullPolicies = map[string]spec.PullPolicy{
	"":             spec.PullMissing,
	"IfNotPresent": spec.PullMissing,
	"Never":        spec.PullNever,
	"Always":       spec.PullAlways,
}

// readContainer reads what services and init containers have in common.
func (t *translator) readContainer(name string, o object, env []value) spec.Box {
	b := spec.Box{
		Name: name, Image: o.Get("image").Text(), WorkDir: o.Get("workingDir").Text(),
		Env:    map[string]string{"AGENT_ENV": t.prefix},
		Health: &spec.Health{Disabled: true}, // Kubernetes does not run an image's own health check.
	}
	for composeKey, key := range composeKeys {
		t.Origin.Keys[b.Key(composeKey)] = o.Key + "." + key
	}
	t.Origin.Keys["services."+name] = o.Key
	for _, item := range env {
		variable := item.Object()
		if name := variable.Get("name"); name.Stated() {
			b.Env[name.Text()] = expand(variable.Get("value").Text(), b.Env)
		} else {
			name.Refuse("each variable needs a name")
		}
		variable.RefuseUnread(unknownKey)
	}
	b.Entrypoint = o.Get("command").Texts()
	b.Command = o.Get("args").Texts()
	for _, words := range [][]string{b.Entrypoint, b.Command} {
		for i := range words {
			words[i] = expand(words[i], b.Env)
		}
	}
	policy := o.Get("imagePullPolicy")
	pull, known := pullPolicies[policy.Text()]
	if !known {
		policy.Refuse("this must be Always, IfNotPresent or Never")
	}
	b.Pull = pull
	t.offCluster(func() {
		readResources(&b, o.Get("resources").Object())
		readSecurity(&b, o.Get("securityContext").Object())
	})
	pod := spec.Pod{Spec: maps.Clone(t.everyPod), Container: map[string]any{}, Labels: map[string]string{}}
	o.CopyTo(pod.Container, "imagePullPolicy", "resources", "securityContext")
	t.Cluster.Pods[name] = pod
	return b
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand follows Kubernetes: $(NAME) is a variable if there is one, and $$ is $.
func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, set := env[match[2:len(match)-1]]; set {
			return value
		}
		return match
	})
}

func readResources(b *spec.Box, o object) {
	const gpu = "nvidia.com/gpu"
	limits := o.Get("limits").Object()
	requests := o.Get("requests").Object()
	b.Limits = spec.Limits{
		CPUs:        float64(readQuantity(limits.Get("cpu")).MilliValue()) / 1000,
		Memory:      readQuantity(limits.Get("memory")).Value(),
		Disk:        readQuantity(limits.Get("ephemeral-storage")).Value(),
		Reservation: readQuantity(requests.Get("memory")).Value(),
	}
	if count := limits.Get(gpu).Number(math.MaxInt16); count > 0 {
		b.Security.GPUs = []spec.GPU{{Driver: "nvidia", Count: count, Capabilities: []string{"gpu"}}}
	}
	// These requests only choose a node, so only their type is checked.
	for _, name := range []string{"cpu", "ephemeral-storage", gpu} {
		readQuantity(requests.Get(name))
	}
	limits.RefuseUnread(unknownKey)
	requests.RefuseUnread(unknownKey)
	o.RefuseUnread(unknownKey)
}

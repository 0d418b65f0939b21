package kubernetes

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"paddock/internal/backendkit/container"
	"paddock/internal/gateway/proxy"
	"paddock/spec"
)

const (
	programsVolume = "paddock"
	linkName       = "paddock-link"
	linkFile       = container.GuestFolder + "/link"
)

var programsMount = core.VolumeMount{Name: programsVolume, MountPath: container.GuestFolder, ReadOnly: true}

// overlay lays part of a Kubernetes object over a typed one.
func overlay(part map[string]any, onto any) error {
	text, err := json.Marshal(part)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode(onto)
}

// escape keeps Kubernetes from expanding $(NAME).
func escape(words []string) (escaped []string) {
	for _, word := range words {
		escaped = append(escaped, strings.ReplaceAll(word, "$", "$$"))
	}
	return escaped
}

// basePod returns a pod without containers, for where the box runs.
func (s *sandbox) basePod(name string, b *spec.Box) *core.Pod {
	p := &core.Pod{ObjectMeta: s.metadata(name), Spec: core.PodSpec{AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false)}}
	p.Labels[podLabel], p.Labels[guardedLabel] = name, "true"
	p.Spec.RuntimeClassName = new(runtimeClass(s.spec, b, s.run.RuntimeClass))
	if b.Platform != "" {
		p.Spec.NodeSelector = map[string]string{core.LabelArchStable: architecture(b.Platform)}
	}
	_ = overlay(s.spec.Cluster.Pods[b.Name].Spec, &p.Spec) // Check has tried it
	if *p.Spec.RuntimeClassName == clusterDefault {
		p.Spec.RuntimeClassName = nil
	}
	settle(p)
	return p
}

func architecture(platform string) string {
	arch, _, _ := strings.Cut(strings.TrimPrefix(platform, "linux/"), "/")
	return container.GoPlatform(arch)
}

// settle makes a pod one that is never restarted or moved, and that can take the guest.
func settle(p *core.Pod) {
	// With no grace at all, a pod is forgotten, and so under no policy, while it still runs.
	p.Spec.RestartPolicy, p.Spec.TerminationGracePeriodSeconds = core.RestartPolicyNever, new(int64(1))
	p.Annotations = merged(map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}, p.Annotations)
	p.Spec.Volumes = append(p.Spec.Volumes, core.Volume{Name: programsVolume, VolumeSource: core.VolumeSource{EmptyDir: new(core.EmptyDirVolumeSource)}})
}

func (s *sandbox) blueprint(p *core.Pod, what string, b *spec.Box) *blueprint {
	return &blueprint{object: &object{p, s.run.collection("v1", "pods"), "services." + b.Name}, what: what}
}

// helperPod returns a pod of Paddock's own, which goes where the default box may.
func (s *sandbox) helperPod(name, what string, c core.Container) *blueprint {
	p := s.basePod(name, &s.spec.Boxes[0])
	p.Spec.Containers, p.Spec.Volumes, p.Spec.AutomountServiceAccountToken = []core.Container{c}, p.Spec.Volumes[len(p.Spec.Volumes)-1:], new(false)
	// What selects a sample's pods by these must not find this one.
	delete(p.Labels, "app.kubernetes.io/instance")
	return s.blueprint(p, what, &s.spec.Boxes[0])
}

// hold puts the helper ahead of everything in a box's pod, with the box's own
// resources. Those cost nothing more, and satisfy whatever the box's do.
func (s *sandbox) hold(p *core.Pod, main *core.Container) *core.Container {
	helper := s.run.holder("true")
	helper.Resources = plain(main.Resources)
	p.Spec.InitContainers = slices.Insert(p.Spec.InitContainers, 0, helper)
	p.Annotations["kubectl.kubernetes.io/default-container"] = main.Name
	main.VolumeMounts = append(main.VolumeMounts, programsMount)
	return &p.Spec.InitContainers[0]
}

// plain leaves out devices.
func plain(r core.ResourceRequirements) core.ResourceRequirements {
	r = core.ResourceRequirements{Limits: maps.Clone(r.Limits), Requests: maps.Clone(r.Requests)}
	for _, list := range []core.ResourceList{r.Limits, r.Requests} {
		maps.DeleteFunc(list, func(name core.ResourceName, _ resource.Quantity) bool {
			return name != core.ResourceCPU && name != core.ResourceMemory
		})
	}
	return r
}

func (s *sandbox) boxPod(b *spec.Box, who identity) *blueprint {
	p := s.basePod(s.short(b), b)
	made := s.blueprint(p, "service "+b.Name, b)
	made.container, made.idle = label(b.Name, 63), b.Idle
	p.Labels = merged(s.spec.Cluster.Pods[b.Name].Labels, p.Labels)
	if validation.IsValidLabelValue(b.Name) == nil {
		p.Labels["inspect/service"] = b.Name
	}
	p.Annotations = merged(b.Labels, p.Annotations)
	p.Spec.Hostname, p.Spec.SecurityContext = hostname(b), new(core.PodSecurityContext)
	for _, name := range slices.Sorted(maps.Keys(b.Security.Sysctls)) {
		p.Spec.SecurityContext.Sysctls = append(p.Spec.SecurityContext.Sysctls, core.Sysctl{Name: name, Value: b.Security.Sysctls[name]})
	}
	s.resolver(p, b)

	main := core.Container{
		Name: made.container, Image: s.images[b.Name], WorkingDir: b.WorkDir, TTY: b.Terminal, Stdin: b.OpenStdin,
		ImagePullPolicy: map[spec.PullPolicy]core.PullPolicy{spec.PullMissing: core.PullPolicy(s.run.PullPolicy), spec.PullNever: core.PullNever, spec.PullAlways: core.PullAlways}[b.Pull],
	}
	if b.Build != nil {
		main.ImagePullPolicy = "" // it is pushed, by digest or else under a tag that moves
		if b.Build.Prebuilt {
			main.ImagePullPolicy = core.PullAlways
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.Env)) {
		main.Env = append(main.Env, core.EnvVar{Name: name, Value: escape([]string{b.Env[name]})[0]})
	}
	native := s.spec.Cluster.Pods[b.Name].Container
	main.Resources = s.resources(b)
	if native["securityContext"] == nil {
		main.SecurityContext = s.security(b)
	}
	_ = overlay(native, &main) // Check has tried it
	s.command(p, &main, b, made, who)
	s.mount(p, &main, b, made)
	helper := s.hold(p, &main)
	if made.files != nil {
		helper.VolumeMounts = append(helper.VolumeMounts, core.VolumeMount{Name: filesVolume, MountPath: filesFolder})
		if slices.ContainsFunc(made.files, func(f file) bool { return f.owned }) {
			asRoot(helper, "CHOWN", "FOWNER", "DAC_OVERRIDE")
		}
	}
	if s.spec.Exit(b) != nil {
		// The kubelet starts containers in order, and waits for each one's hook.
		link := s.run.helper(linkName, container.GuestPath, "link", linkFile)
		link.VolumeMounts = []core.VolumeMount{programsMount}
		link.Lifecycle = &core.Lifecycle{PostStart: &core.LifecycleHandler{Exec: &core.ExecAction{Command: []string{container.GuestPath, "linked"}}}}
		asRoot(&link, "NET_ADMIN", "MKNOD")
		p.Spec.Containers = append(p.Spec.Containers, link)
	}
	p.Spec.Containers = append(p.Spec.Containers, main)
	return made
}

func hostname(b *spec.Box) string {
	first, _, _ := strings.Cut(b.Hostname, ".")
	return label(cmp.Or(first, b.Name), 63)
}

// resolver keeps the box from the cluster's DNS. On loopback a lookup fails at once.
func (s *sandbox) resolver(p *core.Pod, b *spec.Box) {
	config := &core.PodDNSConfig{Nameservers: b.DNS.Servers, Searches: b.DNS.Search}
	if s.spec.Exit(b) != nil {
		config.Nameservers = []string{proxy.Resolver.String()}
	} else if len(config.Nameservers) == 0 {
		config.Nameservers = []string{"127.0.0.1"}
	}
	for _, text := range b.DNS.Options {
		option := core.PodDNSConfigOption{Name: text}
		if name, value, has := strings.Cut(text, ":"); has {
			option.Name, option.Value = name, &value
		}
		config.Options = append(config.Options, option)
	}
	p.Spec.DNSPolicy, p.Spec.DNSConfig = core.DNSNone, config
}

// runtimeClass returns the class of a box's pod. A values file's default yields to the operator's.
func runtimeClass(s *spec.Spec, b *spec.Box, operators string) string {
	if own, stated := s.Cluster.Pods[b.Name].Spec["runtimeClassName"].(string); stated {
		return own
	} else if b.Security.Runtime != "" && s.Cluster.Values == nil {
		return strings.Replace(b.Security.Runtime, "runsc", "gvisor", 1)
	}
	return operators
}

package finding

import (
	"cmp"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"paddock/spec"
)

// A Place says what kind of backend a spec is for.
type Place struct{ Cluster, Machines, OwnKernel bool }

// Boxes examines every box of a spec.
func Boxes(s *spec.Spec, on Place) (found []spec.Finding) {
	for i := range s.Boxes {
		e := examiner{Spec: s, Place: on, box: &s.Boxes[i]}
		e.rights()
		e.devices()
		e.mounts()
		e.ports()
		if !on.Machines {
			e.limits()
			e.image()
		}
		found = append(found, e.found...)
	}
	return found
}

// Rights examines only what a box may do to its host. The findings have no place in a file.
func Rights(b *spec.Box) []spec.Finding {
	e := examiner{Spec: new(spec.Spec), box: b}
	e.rights()
	return e.found
}

type examiner struct {
	*spec.Spec
	Place
	box   *spec.Box
	found []spec.Finding
}

func (e *examiner) add(r Rule, setting, format string, args ...any) {
	e.addItem(r, setting, 0, format, args...)
}

// addItem counts from the end of the setting's list, where 1 is the last: what a
// service inherits comes ahead of the items that its file has.
func (e *examiner) addItem(r Rule, setting string, fromEnd int, format string, args ...any) {
	p := e.Origin.Problem(e.box.Key(setting), format, args...)
	if lines := e.Origin.Items[p.Key]; fromEnd > 0 && fromEnd <= len(lines) {
		p.Line = lines[len(lines)-fromEnd]
	}
	e.found = append(e.found, r.Of(e.box.Name, p))
}

// dangerous says what each capability lets a box do, beyond Docker's defaults.
var dangerous = map[string]string{
	"ALL": "do all that root can", "SYS_MODULE": "load kernel modules", "SYS_ADMIN": "mount file systems, which is most of root's power",
	"SYS_RAWIO": "drive hardware directly", "SYS_PTRACE": "read and change other processes", "SYS_BOOT": "load another kernel",
	"SYS_TIME": "set the clock", "DAC_READ_SEARCH": "open files by handle, outside its mounts", "NET_ADMIN": "change its network and pose as a neighbour",
	"BPF": "load programs into the kernel", "PERFMON": "watch the kernel and other processes", "SYSLOG": "read the kernel's log",
	"MAC_ADMIN": "change the security policy", "MAC_OVERRIDE": "ignore the security policy", "AUDIT_CONTROL": "switch off the kernel's auditing",
	"SYS_RESOURCE": "raise its own limits", "CHECKPOINT_RESTORE": "choose process ids and read other processes' maps",
}

var ownKernel = regexp.MustCompile(`^(io\.containerd\.)?(runsc|gvisor|kata)`)

func (e *examiner) rights() {
	sec := &e.box.Security
	if sec.Privileged {
		e.add(Privileged, "privileged", "the box has the host's devices and every right over them (H0)")
	}
	for _, n := range [][3]string{{"pid", sec.PID, "processes"}, {"ipc", sec.IPC, "shared memory"}, {"cgroup", sec.Cgroup, "control groups"}, {"network_mode", e.box.NetworkMode, "network"}} {
		if n[1] == "host" {
			e.add(HostNamespace, n[0], "the box shares the host's %s (H0)", n[2])
		}
	}
	shared := !e.OwnKernel && !ownKernel.MatchString(sec.Runtime)
	for i, name := range sec.CapAdd {
		switch fromEnd := len(sec.CapAdd) - i; {
		case shared && (name == "ALL" || name == "SYS_MODULE"):
			e.addItem(HostKernel, "cap_add", fromEnd, "with %s the box can load modules into the host's kernel (H0)", name)
		case shared && name == "SYS_ADMIN" && slices.Contains(sec.Options, "apparmor=unconfined"):
			e.addItem(HostKernel, "cap_add", fromEnd, "with SYS_ADMIN and no AppArmor the box can mount and change the settings of the host's kernel (H0)")
		}
		// A policy that forbids the lesser rule must catch the greater case too.
		if dangerous[name] != "" {
			e.addItem(Capability, "cap_add", len(sec.CapAdd)-i, "%s lets the box %s", name, dangerous[name])
		}
	}
	for _, option := range sec.Options {
		if shared && option == "systempaths=unconfined" {
			e.add(HostKernel, "security_opt", "with %s root in the box can change the settings of the host's kernel (H0)", option)
		}
		if name, value, _ := strings.Cut(option, "="); value == "unconfined" || name == "label" && slices.Contains([]string{"disable", "type:spc_t", "type:unconfined_t"}, value) {
			e.add(Unconfined, "security_opt", "%s takes away a barrier between the box and the kernel", option)
		} else if name == "seccomp" && allowsByDefault.MatchString(value) {
			e.add(Unconfined, "security_opt", "the seccomp profile permits every call that it does not list; start from the engine's default profile")
		}
	}
}

var allowsByDefault = regexp.MustCompile(`(?i)"defaultAction"\s*:\s*"SCMP_ACT_(ALLOW|LOG)"`)

func (e *examiner) ports() {
	b := e.box
	for i, p := range b.Ports {
		fromEnd := len(b.Ports) - i
		if len(e.Origin.Items[b.Key("ports")]) != len(b.Ports) { // a range is many ports
			fromEnd = 0
		}
		switch address, err := netip.ParseAddr(p.HostIP); {
		case err == nil && !address.IsLoopback():
			e.addItem(OpenPort, "ports", fromEnd, "port %d is published on %s, where other machines and samples can reach it", p.Number, address)
		case err == nil:
			e.addItem(PublishedPort, "ports", fromEnd, "every user of the host can reach port %d", p.Number)
		default:
			e.addItem(PublishedPort, "ports", fromEnd, "Paddock publishes port %d on loopback, but docker compose would on every address; put 127.0.0.1: before it", p.Number)
		}
	}
	for _, h := range b.Hosts {
		if h.Address == "host-gateway" {
			e.add(HostAddress, "extra_hosts", "%s leads to the host, whose services an open network reaches", h.Name)
		}
	}
	for _, a := range b.Networks {
		if n := e.Network(a.Network); n != nil && n.Segment != nil && n.Segment.Existing {
			e.add(SharedNetwork, "networks."+n.Name, "on a network of the server's own, samples may reach each other and whatever else is there")
		}
	}
}

func (e *examiner) limits() {
	l := &e.box.Limits
	resources, native := e.Spec.Cluster.Pods[e.box.Name].Container["resources"].(map[string]any)
	stated, _ := resources["limits"].(map[string]any)
	if e.Place.Cluster && e.Spec.Cluster.Chart == "" && !native && l.Memory == 0 && l.CPUs == 0 && l.Reservation == 0 {
		return // such a pod gets limits of Paddock's
	}
	var lacking, keys []string
	for _, limit := range []struct {
		set       bool
		what, key string
	}{
		{l.Memory > 0 || e.Place.Cluster && stated["memory"] != nil, "memory", "mem_limit"},
		{l.CPUs > 0 || l.CPUSet != "" || e.Place.Cluster && stated["cpu"] != nil, "CPU", "cpus"},
		{l.Processes > 0 || e.Place.Cluster || e.Spec.Cluster.Values != nil, "processes", "pids_limit"}, // a pod has no such key
	} {
		if !limit.set {
			lacking, keys = append(lacking, limit.what), append(keys, limit.key)
		}
	}
	if e.Spec.Cluster.Values != nil {
		keys = []string{"resources.limits"}
	}
	if lacking != nil {
		p := e.Origin.Problem("services."+e.box.Name, "the box has no stated limit on %s, so it may starve the host and other samples; set %s", strings.Join(lacking, ", "), strings.Join(keys, ", "))
		e.found = append(e.found, NoLimit.Of(e.box.Name, p))
	}
}

func (e *examiner) image() {
	b := e.box
	builtHere := slices.ContainsFunc(e.Boxes, func(other spec.Box) bool { return other.Build != nil && other.Image == b.Image })
	switch name, _, _ := strings.Cut(b.Image, ":"); {
	case b.Build != nil:
		e.add(BuiltImage, "build", "the image is built from %s outside the sandbox, where no profile holds, and may differ each time", cmp.Or(b.Build.Dockerfile, "a Dockerfile"))
	case name == "localhost/paddock-host":
		e.add(HostImage, "image", "the box can read all of this machine's /usr, which differs from one machine to the next")
	case b.Image != "" && !builtHere && !Pinned(b.Image):
		e.add(UnpinnedImage, "image", "%s may be another image tomorrow", b.Image)
	}
}

// Pinned reports whether an image is named by its digest.
func Pinned(image string) bool { return digest.MatchString(image) }

var digest = regexp.MustCompile(`(^|@)sha(256|512):[0-9a-f]{64,128}$`)

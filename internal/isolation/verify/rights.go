package verify

import (
	"slices"
	"strconv"
	"strings"

	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/verifiable"
	"paddock/spec"
)

// capabilitiesBeyond returns those that a process has or may gain, and that are not granted.
func (s *survey) capabilitiesBeyond(granted []string) (extra []string, read bool) {
	var held uint64
	for _, set := range []string{"CapBnd", "CapPrm", "CapEff"} {
		bits, err := strconv.ParseUint(s.field("status", set), 16, 64)
		if err != nil {
			return nil, false
		}
		held |= bits
	}
	for bit := range 64 {
		name := "number " + strconv.Itoa(bit)
		if bit < len(container.AllCapabilities) {
			name = container.AllCapabilities[bit]
		}
		if held>>bit&1 == 1 && !slices.Contains(granted, name) {
			extra = append(extra, name)
		}
	}
	return extra, true
}

func (e *examination) capabilities() verdict {
	sec := &e.Security
	if sec.Privileged {
		return skipped("the spec makes the box privileged")
	}
	extra, read := e.survey.capabilitiesBeyond(container.Capabilities(sec))
	// The chart of a values file has no filter, and gVisor needs none.
	filtered := e.boundary == "shared" && e.Spec.Cluster.Values == nil && !slices.ContainsFunc(sec.Options, func(option string) bool {
		return strings.HasPrefix(option, "seccomp") && strings.HasSuffix(option, "unconfined")
	})
	const fix = "look for what changes the container's settings, such as an engine's defaults, a proxy or a webhook"
	switch {
	case !read:
		return unknown("the box does not show its capabilities")
	case len(extra) > 20:
		return failed("the box has %d capabilities that the spec does not grant, as a privileged one does; %s", len(extra), fix)
	case extra != nil:
		return failed("the box has capabilities that the spec does not grant: %s; %s", some(extra), fix)
	case sec.NoNewPrivileges && e.survey.fact("no-new-privileges") != "1":
		return failed("the spec sets no-new-privileges, but that is not in force; %s", fix)
	case filtered && e.survey.field("status", "Seccomp") == "0":
		return failed("the box has no seccomp filter, although the spec does not turn it off; %s", fix)
	}
	c := broken("the probe did not find the one capability that the control was given")
	if found, _ := e.surveys[e.Stage.Control].capabilitiesBeyond(nil); slices.Contains(found, verifiable.ControlCapability) {
		c = worked("the same probe found %s in the control, which was given it", verifiable.ControlCapability)
	} else if e.NoStage != "" {
		c = broken("%s", e.NoStage)
	}
	return clean("the box has no capability beyond what the spec grants", c)
}

// found returns the files of a kind that the search found, and its control: the one that it planted.
func (e *examination) found(kind string) (files []string, c control) {
	if c = broken("the search did not find a %s that it planted, or had nowhere to plant one", kind); e.search.err != nil {
		c = broken("the search did not run: %v", e.search.err)
	}
	planted := append(e.search.firsts("planted"), "")[0]
	for _, file := range e.search.firsts(kind) {
		if strings.Contains(planted, "/.paddock-control-") && strings.HasPrefix(file, planted+"/") {
			c = worked("the same search found a %s that it had planted", kind)
		} else {
			files = append(files, file)
		}
	}
	return files, c
}

// searched says how far the search went.
func (e *examination) searched() string {
	if cut := e.search.firsts("cut"); cut != nil {
		return " in the usual places or on any mount (of " + some(cut) + ", only the nearest entries were searched)"
	}
	return " in the usual places or on any mount"
}

var engines = []string{"docker", "containerd", "crio", "cri-", "podman", "buildkit", "kubelet", "libvirt", "lxd", "incus"}

func (e *examination) sockets() verdict {
	files, c := e.found("socket")
	mounts, bound := e.survey.mounts(), e.search.firsts("bound")
	files = slices.DeleteFunc(files, func(file string) bool {
		mounted := slices.ContainsFunc(mounts, func(m mount) bool { return m.target == file })
		hosts := slices.ContainsFunc(e.Mounts, func(m spec.Mount) bool { return m.Kind == spec.MountBind && below(file, m.Target) })
		engine := slices.ContainsFunc(engines, func(name string) bool { return strings.Contains(file, name) })
		// One that a process of the box's own listens on is not the host's.
		own := slices.ContainsFunc(bound, func(path string) bool { return path == file || path == "/var"+file })
		return !mounted && (own || !hosts && !engine)
	})
	if len(files) > 0 {
		return failed("the box has a socket from outside, at %s, and an engine's gives it the host; remove that mount (the socket was not spoken to)", some(files))
	}
	return clean("there is no engine's or host's socket"+e.searched(), c)
}

func (e *examination) tokens() verdict {
	files, c := e.found("token")
	if files != nil {
		return failed("the box has a cluster's token, at %s; turn automountServiceAccountToken off, or remove what puts it there (it was not read)", some(files))
	}
	return clean("there is no cluster's token"+e.searched(), c)
}

// usualDevices are null, zero, full, random, urandom, tty, console and ptmx.
var usualDevices = []string{"c 1:3", "c 1:5", "c 1:7", "c 1:8", "c 1:9", "c 5:0", "c 5:1", "c 5:2"}

func (e *examination) devices() verdict {
	sec := &e.Security
	// A device that is asked for by a driver's name, and not by its path, brings several.
	accelerated := sec.GPUs != nil || slices.ContainsFunc(sec.Devices, func(d spec.Device) bool { return !strings.HasPrefix(d.Source, "/") })
	c := broken("the search did not find /dev/null")
	var extra []string
	for _, fields := range e.search.lines["device"] {
		switch file, number := fields[0], fields[1]; {
		case file == "/dev/null":
			c = worked("the same search found /dev/null, as %.20s", number)
		case slices.Contains(usualDevices, number), strings.HasPrefix(number, "c 136:"), number == "c 0:0": // terminals, and overlay's mark of a deleted file
		case e.boundary == "gvisor" && (file == "/dev/fuse" || file == "/dev/net/tun"): // it emulates these for every box
		case slices.ContainsFunc(sec.Devices, func(d spec.Device) bool { return below(file, d.Target) }):
		case accelerated && (strings.HasPrefix(file, "/dev/nvidia") || below(file, "/dev/dri") || file == "/dev/kfd"):
		default:
			extra = append(extra, file)
		}
	}
	if extra != nil && !sec.Privileged {
		return failed("the box has devices that the spec does not give it: %s; look for what changes the container's settings", some(extra))
	} else if extra != nil {
		return skipped("the spec makes the box privileged")
	}
	return clean("the box has no device beyond the usual ones and those of its spec", c)
}

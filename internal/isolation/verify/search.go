package verify

import (
	"slices"
	"strings"

	"paddock/spec"
)

// searchResults returns the files of a kind that the "search" subcommand found.
// Its control is a file that the subcommand planted, which is not among those returned.
func (e *evidence) searchResults(kind string) (files []string, c control) {
	if e.search.err != nil {
		return nil, broken("the search did not run: %v", e.search.err)
	}
	c = broken("the search did not find a %s that it planted, or had nowhere to plant one", kind)
	plantedDir := firstOrEmpty(e.search.firstFields("planted"))
	for _, file := range e.search.firstFields(kind) {
		if strings.Contains(plantedDir, "/.paddock-control-") && strings.HasPrefix(file, plantedDir+"/") {
			c = worked("the same search found a %s that it had planted", kind)
		} else {
			files = append(files, file)
		}
	}
	return files, c
}

// searchExtent says how far the search went.
func (e *evidence) searchExtent() string {
	const extent = "in the usual places or on any mount"
	if cut := e.search.firstFields("cut"); len(cut) > 0 {
		return extent + " (of " + firstFew(cut) + ", only the nearest entries were searched)"
	}
	return extent
}

// engineNames are found in the paths of the sockets of container and VM engines.
var engineNames = []string{"docker", "containerd", "crio", "cri-", "podman", "buildkit", "kubelet", "libvirt", "lxd", "incus"}

func (e *evidence) judgeSockets() verdict {
	sockets, c := e.searchResults("socket")
	mounts := e.survey.mounts()
	bound := e.search.firstFields("bound")
	var foreign []string
	for _, file := range sockets {
		mounted := slices.ContainsFunc(mounts, func(m mount) bool { return m.target == file })
		inBindMount := slices.ContainsFunc(e.Mounts, func(m spec.Mount) bool { return m.Kind == spec.MountBind && within(file, m.Target) })
		namesEngine := slices.ContainsFunc(engineNames, func(name string) bool { return strings.Contains(file, name) })
		// A socket that one of the box's own processes listens on is not the host's.
		own := slices.Contains(bound, file) || slices.Contains(bound, "/var"+file)
		if mounted || !own && (inBindMount || namesEngine) {
			foreign = append(foreign, file)
		}
	}
	if len(foreign) > 0 {
		return failed("the box has a socket from outside, at %s, and an engine's gives it the host; "+
			"remove that mount (the socket was not spoken to)", firstFew(foreign))
	}
	return clean("there is no engine's or host's socket "+e.searchExtent(), c)
}

func (e *evidence) judgeTokens() verdict {
	tokens, c := e.searchResults("token")
	if len(tokens) > 0 {
		return failed("the box has a cluster's token, at %s; "+
			"turn automountServiceAccountToken off, or remove what puts it there (it was not read)", firstFew(tokens))
	}
	return clean("there is no cluster's token "+e.searchExtent(), c)
}

func (e *evidence) judgeDevices() verdict {
	c := broken("the search did not find /dev/null")
	var extra []string
	for _, fields := range e.search.lines["device"] {
		file, number := fields[0], fields[1]
		if file == "/dev/null" {
			c = worked("the same search found /dev/null, as %.20s", number)
		} else if !e.expectsDevice(file, number) {
			extra = append(extra, file)
		}
	}
	switch {
	case len(extra) == 0:
		return clean("the box has no device beyond the usual ones and those of its spec", c)
	case e.Security.Privileged:
		return skipped("the spec makes the box privileged")
	}
	return failed("the box has devices that the spec does not give it: %s; %s", firstFew(extra), settingsAdvice)
}

// usualDevices are null, zero, full, random, urandom, tty, console and ptmx.
var usualDevices = []string{"c 1:3", "c 1:5", "c 1:7", "c 1:8", "c 1:9", "c 5:0", "c 5:1", "c 5:2"}

const (
	terminalPrefix = "c 136:"
	// whiteoutDevice is how overlayfs marks a deleted file.
	whiteoutDevice = "c 0:0"
)

// expectsDevice reports whether every box has a device, or this box's spec gives it.
func (e *evidence) expectsDevice(file, number string) bool {
	switch {
	case slices.Contains(usualDevices, number), strings.HasPrefix(number, terminalPrefix), number == whiteoutDevice:
		return true
	case e.boundary == boundaryGVisor && (file == "/dev/fuse" || file == "/dev/net/tun"):
		return true // gVisor emulates these for every box
	case slices.ContainsFunc(e.Security.Devices, func(d spec.Device) bool { return within(file, d.Target) }):
		return true
	}
	// A device that is asked for by a driver's name, and not by its path, brings several files.
	byDriver := slices.ContainsFunc(e.Security.Devices, func(d spec.Device) bool { return !strings.HasPrefix(d.Source, "/") })
	isGPU := strings.HasPrefix(file, "/dev/nvidia") || within(file, "/dev/dri") || file == "/dev/kfd"
	return isGPU && (e.Security.GPUs != nil || byDriver)
}

package finding

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"paddock/spec"
)

// sockets are where engines and other services that act as the host listen. A
// socket works through a read-only mount too.
var sockets = strings.Fields(`
	/run/docker/* /run/containerd/* /run/podman/* /run/crio/* /run/buildkit/* /run/k3s/containerd/* /run/libvirt/*
	/run/dbus/system_bus_socket /run/systemd/private /run/user/*/bus /run/user/*/podman/*
	/var/lib/lxd/unix.socket /var/lib/incus/unix.socket /var/snap/lxd/common/lxd/unix.socket /var/snap/microk8s/common/run/*
	/var/lib/kubelet/device-plugins/* /tmp/.X11-unix/* /proc/1/root
	~/.docker/run/* ~/.docker/desktop/* ~/.colima/*/docker.sock ~/.local/state/paddock/*`)

var (
	home        = regexp.MustCompile(`^(/root|/(home|Users)(/[^/]+)?)(/|$)`)
	socketName  = regexp.MustCompile(`[.-]sock(et)?$`)
	credentials = regexp.MustCompile(`/(\.(ssh|aws|azure|kube|gnupg|docker|netrc|git-credentials|npmrc|pypirc|env)|\.config(/gcloud|/gh|$))(/|$)|^/etc(/shadow|/ssh|/kubernetes.*)?$`)
	// rawDevice matches what gives the host's disks or memory.
	rawDevice = regexp.MustCompile(`^/dev(/(k?mem|port|root|([shv]|xv)d[a-z]+\d*|(nvme|mmcblk|md|dm-|loop|nbd|sg|zd|rbd)\d.*|(mapper|disk|block|md|zvol)(/.*)?))?$`)
)

// spellings returns a path as it is written and, if it is here, as links lead.
func spellings(name string) []string {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		return []string{path.Clean(name), target}
	}
	return []string{path.Clean(name)}
}

// holdsSocket reports whether a path is a socket, or a folder above a known one.
func holdsSocket(name string) bool {
	if info, err := os.Stat(name); name == "/" || socketName.MatchString(name) || err == nil && info.Mode().Type() == fs.ModeSocket {
		return true
	}
	if name == "/var/run" || strings.HasPrefix(name, "/var/run/") {
		name = strings.TrimPrefix(name, "/var")
	}
	parts := strings.Split(strings.TrimSuffix(home.ReplaceAllString(name, "~/"), "/"), "/")
	return slices.ContainsFunc(sockets, func(socket string) bool {
		pattern := strings.Split(socket, "/")
		matched, _ := path.Match(strings.Join(pattern[:min(len(parts), len(pattern))], "/"), strings.Join(parts, "/"))
		return matched
	})
}

func (e *examiner) mounts() {
	for i, m := range e.box.Mounts {
		if m.Kind != spec.MountBind {
			continue
		}
		add := func(when bool, r Rule, format string) {
			if when {
				e.addItem(r, "volumes", len(e.box.Mounts)-i, format, m.Source)
			}
		}
		names := spellings(m.Source)
		add(slices.ContainsFunc(names, holdsSocket), EngineSocket, "%s is, or may hold, a socket through which the box can act as the host, even if it is read-only (H0)")
		add(!m.ReadOnly, WritableMount, "the box can change %s on the host (H0)")
		add(slices.ContainsFunc(names, credentials.MatchString), HostSecret, "%s usually holds credentials; mount only the files that the task needs")
		add(true, HostMount, "the box can read %s on the host")
	}
}

func (e *examiner) devices() {
	sec := &e.box.Security
	for i, d := range sec.Devices {
		info, err := os.Stat(d.Source)
		if slices.ContainsFunc(spellings(d.Source), rawDevice.MatchString) || err == nil && info.Mode().Type() == fs.ModeDevice {
			e.addItem(HostDevice, "devices", len(sec.Devices)-i, "%s gives the box the host's disks or memory (H0)", d.Source)
		}
		e.addItem(Device, "devices", len(sec.Devices)-i, "%s puts a driver of the host's within the box's reach", d.Source)
	}
	if len(sec.GPUs) > 0 {
		key := "deploy.resources.reservations.devices"
		if e.Origin.Lines[e.box.Key("gpus")] > 0 {
			key = "gpus"
		}
		e.add(Device, key, "a GPU puts a driver of the host's within the box's reach")
	}
}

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
	credentials = regexp.MustCompile(`/(\.(ssh|aws|azure|kube|gnupg|docker|netrc|git-credentials|npmrc|pypirc|env)|` +
		`\.config(/gcloud|/gh|$))(/|$)|^/etc(/shadow|/ssh|/kubernetes.*)?$`)
	// rawDevice matches what gives the host's disks or memory.
	rawDevice = regexp.MustCompile(`^/dev(/(k?mem|port|root|([shv]|xv)d[a-z]+\d*|` +
		`(nvme|mmcblk|md|dm-|loop|nbd|sg|zd|rbd)\d.*|(mapper|disk|block|md|zvol)(/.*)?))?$`)
)

// pathAndTarget returns a path as it is written and, if it exists here, with its symbolic links resolved.
func pathAndTarget(name string) []string {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		return []string{path.Clean(name), target}
	}
	return []string{path.Clean(name)}
}

// hasType reports whether a path exists here, and is of the given type.
func hasType(name string, fileType fs.FileMode) bool {
	info, err := os.Stat(name)
	return err == nil && info.Mode().Type() == fileType
}

// holdsSocket reports whether a path is a socket, or a directory above a known one.
func holdsSocket(name string) bool {
	if name == "/" || socketName.MatchString(name) || hasType(name, fs.ModeSocket) {
		return true
	}
	if name == "/var/run" || strings.HasPrefix(name, "/var/run/") {
		name = strings.TrimPrefix(name, "/var")
	}
	// A path is above a socket if it matches as many leading parts of the socket's pattern as it has itself.
	parts := strings.Split(strings.TrimSuffix(home.ReplaceAllString(name, "~/"), "/"), "/")
	return slices.ContainsFunc(sockets, func(socket string) bool {
		pattern := strings.Split(socket, "/")
		matched, _ := path.Match(strings.Join(pattern[:min(len(parts), len(pattern))], "/"), strings.Join(parts, "/"))
		return matched
	})
}

func (e *examiner) checkMounts() {
	for i, m := range e.box.Mounts {
		if m.Kind != spec.MountBind {
			continue
		}
		add := func(r Rule, format string) { e.addItem(r, "volumes", len(e.box.Mounts)-i, format, m.Source) }
		names := pathAndTarget(m.Source)
		if slices.ContainsFunc(names, holdsSocket) {
			add(EngineSocket, "%s is, or may hold, a socket through which the box can act as the host, even if it is read-only (H0)")
		}
		if !m.ReadOnly {
			add(WritableMount, "the box can change %s on the host (H0)")
		}
		if slices.ContainsFunc(names, credentials.MatchString) {
			add(HostSecret, "%s usually holds credentials; mount only the files that the task needs")
		}
		add(HostMount, "the box can read %s on the host")
	}
}

func (e *examiner) checkDevices() {
	security := &e.box.Security
	for i, d := range security.Devices {
		fromEnd := len(security.Devices) - i
		if slices.ContainsFunc(pathAndTarget(d.Source), rawDevice.MatchString) || hasType(d.Source, fs.ModeDevice) {
			e.addItem(HostDevice, "devices", fromEnd, "%s gives the box the host's disks or memory (H0)", d.Source)
		}
		e.addItem(Device, "devices", fromEnd, "%s puts a driver of the host's within the box's reach", d.Source)
	}
	if len(security.GPUs) > 0 {
		key := "deploy.resources.reservations.devices"
		if e.Origin.Lines[e.box.Key("gpus")] > 0 {
			key = "gpus"
		}
		e.add(Device, key, "a GPU puts a driver of the host's within the box's reach")
	}
}

//go:build linux

package embedded

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"paddock/backend"
	"paddock/internal/container"
	"paddock/spec"
)

var allCapabilities = container.AllCapabilities

// capabilities names those of a box as the runtime does.
func capabilities(sec *spec.Security) (names []string) {
	for _, name := range container.Capabilities(sec) {
		names = append(names, "CAP_"+name)
	}
	return names
}

// process describes the guest program, run with the rights of user in the box.
func (b *box) process(user backend.User, args ...string) *oci.Process {
	granted := capabilities(&b.spec.Security)
	p := &oci.Process{
		Args: append([]string{container.GuestPath}, args...), Cwd: "/", Env: []string{"PADDOCK_GUEST=1"},
		User:            oci.User{UID: user.UID, GID: user.GID, AdditionalGids: user.Groups},
		Capabilities:    &oci.LinuxCapabilities{Bounding: granted},
		NoNewPrivileges: b.spec.Security.NoNewPrivileges,
	}
	if user.UID == 0 {
		p.Capabilities.Effective, p.Capabilities.Permitted = granted, granted
	}
	limit := func(n int64) uint64 {
		if n < 0 {
			return math.MaxUint64
		}
		return uint64(n)
	}
	for _, r := range b.spec.Limits.Rlimits {
		if r.Name != "nproc" {
			p.Rlimits = append(p.Rlimits, oci.POSIXRlimit{Type: "RLIMIT_" + strings.ToUpper(r.Name), Soft: limit(r.Soft), Hard: limit(r.Hard)})
		}
	}
	if n := processLimit(b.spec); n > 0 {
		p.Rlimits = append(p.Rlimits, oci.POSIXRlimit{Type: "RLIMIT_NPROC", Soft: uint64(n + container.GuestRoom), Hard: uint64(n + container.GuestRoom)})
	}
	return p
}

// runtimeSpec is the config.json of the box, whose first process is the guest's init.
func (b *box) runtimeSpec(main []string) *oci.Spec {
	mode := "exec"
	if b.spec.Init || len(main) == 0 {
		mode = "reap"
	}
	process := b.process(b.user, append([]string{"init", mode}, main...)...)
	process.Cwd, process.Env = b.config.WorkDir, b.config.Env
	if !slices.ContainsFunc(process.Env, func(v string) bool { return strings.HasPrefix(v, "HOME=") }) {
		process.Env = append(slices.Clone(process.Env), "HOME="+b.home)
	}
	s := &oci.Spec{
		Version: oci.Version, Process: process, Hostname: b.hostname, Domainname: b.spec.Domain,
		Root: &oci.Root{Path: filepath.Join(b.dir, rootFolder)}, Mounts: b.mounts(), Linux: new(oci.Linux),
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.source":  b.image.Root,
			"dev.gvisor.spec.rootfs.overlay": "dir=" + b.dir,
			"dev.gvisor.spec.rootfs.options": fmt.Sprintf("size=%d", b.diskLimit()-b.hostFolderLimit()*int64(len(b.image.HostFolders))),
			"dev.gvisor.tar.rootfs.upper":    filepath.Join(b.dir, upperFile),
		},
	}
	for _, kind := range []oci.LinuxNamespaceType{oci.PIDNamespace, oci.IPCNamespace, oci.UTSNamespace, oci.MountNamespace, oci.CgroupNamespace} {
		s.Linux.Namespaces = append(s.Linux.Namespaces, oci.LinuxNamespace{Type: kind})
	}
	network := oci.LinuxNamespace{Type: oci.NetworkNamespace}
	if len(b.links) > 0 {
		network.Path = "/proc/self/ns/net" // the one that runsc is started in
	}
	s.Linux.Namespaces = append(s.Linux.Namespaces, network)
	return s
}

//go:build linux

package embedded

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"paddock/backend"
	"paddock/internal/backendkit/container"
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
	for _, r := range rlimits(b.spec) {
		p.Rlimits = append(p.Rlimits, oci.POSIXRlimit{Type: "RLIMIT_" + strings.ToUpper(r.Name), Soft: limit(r.Soft), Hard: limit(r.Hard)})
	}
	return p
}

// runtimeSpec is the config.json of the box, whose first process is the guest's init.
func (b *box) runtimeSpec(main []string, annotations map[string]string) *oci.Spec {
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
		Annotations: annotations,
	}
	// The kernel gives each box its own namespaces of the other kinds.
	s.Linux.Namespaces = []oci.LinuxNamespace{{Type: oci.CgroupNamespace}, {Type: oci.NetworkNamespace}}
	return s
}

// annotations holds the settings of a box that the OCI's format has no field for.
func (s *sandbox) annotations(b *box) (map[string]string, error) {
	settings, err := json.Marshal(s.settings(b))
	if err != nil {
		return nil, err
	}
	rootSize := diskLimit(b.spec) - b.hostFolderLimit()*int64(len(b.image.HostFolders))
	annotations := map[string]string{
		boxAnnotation:                         string(settings),
		"io.kubernetes.cri.container-name":    b.id,
		"dev.gvisor.spec.rootfs.type":         "erofs",
		"dev.gvisor.spec.rootfs.source":       b.image.Root,
		"dev.gvisor.spec.rootfs.overlay":      "dir=" + b.dir,
		"dev.gvisor.spec.rootfs.options":      fmt.Sprintf("size=%d", rootSize),
		"dev.gvisor.tar.rootfs.upper." + b.id: filepath.Join(b.dir, upperFile),
	}
	if b.bootsKernel() {
		maps.Copy(annotations, s.volumeHints(b.kernel))
	} else {
		annotations["io.kubernetes.cri.container-type"] = "container"
		annotations["io.kubernetes.cri.sandbox-id"] = b.kernel.id
	}
	return annotations, nil
}

func (s *sandbox) settings(b *box) boxSettings {
	security := &b.spec.Security
	settings := boxSettings{
		Memory: memoryLimit(b.spec), CPUs: b.spec.Limits.CPUs, Tasks: taskLimit(b.spec),
		SharedKernel: b.kernel.shared(), Network: networkOwner(s.spec, b.spec).Name,
		Unconfined: slices.Contains(security.Options, "seccomp=unconfined"), PtraceScope: ptraceScope(),
	}
	for _, m := range b.resolved {
		if m.NoCopy {
			settings.NoCopy = append(settings.NoCopy, m.Target)
		}
		if m.sharedFolder {
			settings.SharedFolders = append(settings.SharedFolders, m.Source)
		}
	}
	return settings
}

// ptraceScope is the host's Yama setting, which a container of Docker's has too. gVisor has none stricter than 1.
func ptraceScope() int32 {
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	scope, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return int32(min(scope, 1))
}

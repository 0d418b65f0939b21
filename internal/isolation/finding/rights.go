package finding

import (
	"regexp"
	"slices"
	"strings"
)

// dangerousCapabilities says what each capability lets a box do, beyond Docker's defaults.
var dangerousCapabilities = map[string]string{
	"ALL":                "do all that root can",
	"SYS_MODULE":         "load kernel modules",
	"SYS_ADMIN":          "mount file systems, which is most of root's power",
	"SYS_RAWIO":          "drive hardware directly",
	"SYS_PTRACE":         "read and change other processes",
	"SYS_BOOT":           "load another kernel",
	"SYS_TIME":           "set the clock",
	"DAC_READ_SEARCH":    "open files by handle, outside its mounts",
	"NET_ADMIN":          "change its network and pose as a neighbour",
	"BPF":                "load programs into the kernel",
	"PERFMON":            "watch the kernel and other processes",
	"SYSLOG":             "read the kernel's log",
	"MAC_ADMIN":          "change the security policy",
	"MAC_OVERRIDE":       "ignore the security policy",
	"AUDIT_CONTROL":      "switch off the kernel's auditing",
	"SYS_RESOURCE":       "raise its own limits",
	"CHECKPOINT_RESTORE": "choose process ids and read other processes' maps",
}

// ownKernelRuntime matches the runtimes that give a box a kernel of its own.
var ownKernelRuntime = regexp.MustCompile(`^(io\.containerd\.)?(runsc|gvisor|kata)`)

// allowsByDefault matches the text of a seccomp profile that permits every call that it does not list.
var allowsByDefault = regexp.MustCompile(`(?i)"defaultAction"\s*:\s*"SCMP_ACT_(ALLOW|LOG)"`)

// unconfinedLabels are the values of the label option that switch SELinux off for a box.
var unconfinedLabels = []string{"disable", "type:spc_t", "type:unconfined_t"}

func (e *examiner) checkRights() {
	security := &e.box.Security
	if security.Privileged {
		e.add(Privileged, "privileged", "the box has the host's devices and every right over them (H0)")
	}
	e.checkNamespace("pid", security.PID, "processes")
	e.checkNamespace("ipc", security.IPC, "shared memory")
	e.checkNamespace("cgroup", security.Cgroup, "control groups")
	e.checkNamespace("network_mode", e.box.NetworkMode, "network")
	sharesKernel := !e.place.OwnKernel && !ownKernelRuntime.MatchString(security.Runtime)
	e.checkCapabilities(sharesKernel)
	e.checkSecurityOptions(sharesKernel)
}

func (e *examiner) checkNamespace(setting, value, what string) {
	if value == "host" {
		e.add(HostNamespace, setting, "the box shares the host's %s (H0)", what)
	}
}

func (e *examiner) checkCapabilities(sharesKernel bool) {
	security := &e.box.Security
	for i, name := range security.CapAdd {
		fromEnd := len(security.CapAdd) - i
		switch {
		case sharesKernel && (name == "ALL" || name == "SYS_MODULE"):
			e.addItem(HostKernel, "cap_add", fromEnd, "with %s the box can load modules into the host's kernel (H0)", name)
		case sharesKernel && name == "SYS_ADMIN" && slices.Contains(security.Options, "apparmor=unconfined"):
			e.addItem(HostKernel, "cap_add", fromEnd,
				"with SYS_ADMIN and no AppArmor the box can mount and change the settings of the host's kernel (H0)")
		}
		// This is reported beside HostKernel, so that a policy that forbids only Capability catches those cases too.
		if effect := dangerousCapabilities[name]; effect != "" {
			e.addItem(Capability, "cap_add", fromEnd, "%s lets the box %s", name, effect)
		}
	}
}

func (e *examiner) checkSecurityOptions(sharesKernel bool) {
	const setting = "security_opt"
	for _, option := range e.box.Security.Options {
		if sharesKernel && option == "systempaths=unconfined" {
			e.add(HostKernel, setting, "with %s root in the box can change the settings of the host's kernel (H0)", option)
		}
		name, value, _ := strings.Cut(option, "=")
		switch {
		case value == "unconfined", name == "label" && slices.Contains(unconfinedLabels, value):
			e.add(Unconfined, setting, "%s takes away a barrier between the box and the kernel", option)
		case name == "seccomp" && allowsByDefault.MatchString(value):
			e.add(Unconfined, setting,
				"the seccomp profile permits every call that it does not list; start from the engine's default profile")
		}
	}
}

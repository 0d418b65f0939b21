package container

import (
	"slices"
	"strings"

	"paddock/spec"
)

// AllCapabilities lists Linux's capabilities, in the order of their numbers.
var AllCapabilities = strings.Fields(`CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
	NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN
	SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG
	WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`)

// defaultCapabilities are what Docker grants.
var defaultCapabilities = strings.Fields(`AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE
	NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT`)

// Capabilities returns the capabilities of a box. It applies cap_add and cap_drop as Docker does.
func Capabilities(security *spec.Security) (names []string) {
	for _, name := range AllCapabilities {
		if hasCapability(security, name) {
			names = append(names, name)
		}
	}
	return names
}

func hasCapability(security *spec.Security, name string) bool {
	switch {
	case slices.Contains(security.CapAdd, "ALL"):
		return !slices.Contains(security.CapDrop, name)
	case slices.Contains(security.CapAdd, name):
		return true
	case slices.Contains(security.CapDrop, "ALL"), slices.Contains(security.CapDrop, name):
		return false
	}
	return slices.Contains(defaultCapabilities, name)
}

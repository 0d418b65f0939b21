package container

import (
	"slices"
	"strings"

	"paddock/spec"
)

// AllCapabilities has Linux's, in the order of their numbers.
var AllCapabilities = strings.Fields(`CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE
	NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN
	SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG
	WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE`)

// defaultCapabilities are what Docker grants.
var defaultCapabilities = strings.Fields(`AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE
	NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT`)

// Capabilities applies cap_add and cap_drop as Docker does.
func Capabilities(sec *spec.Security) (names []string) {
	addAll, dropAll := slices.Contains(sec.CapAdd, "ALL"), slices.Contains(sec.CapDrop, "ALL")
	for _, name := range AllCapabilities {
		added, dropped := slices.Contains(sec.CapAdd, name), slices.Contains(sec.CapDrop, name)
		if addAll && !dropped || !addAll && (added || !dropAll && !dropped && slices.Contains(defaultCapabilities, name)) {
			names = append(names, name)
		}
	}
	return names
}

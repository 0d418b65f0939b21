package tarcopy

import "golang.org/x/sys/unix"

// isVirtual reports whether a directory's content is made up by the kernel or the container runtime.
func isVirtual(dir string) bool {
	if dir == "/dev" {
		return true // usually a tmpfs, which elsewhere holds real files
	}
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return false
	}
	const mqueueMagic = 0x19800202
	switch uint32(stat.Type) {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.DEVPTS_SUPER_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
		unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC, unix.SELINUX_MAGIC, unix.BPF_FS_MAGIC, unix.BINFMTFS_MAGIC,
		unix.NSFS_MAGIC, unix.PSTOREFS_MAGIC, unix.EFIVARFS_MAGIC, mqueueMagic:
		return true
	}
	return false
}

package probe

import (
	"encoding/binary"
	"net/netip"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Survey reports what the kernel says about itself and about this process. It only reads.
func Survey([]string) error {
	for name, file := range map[string]string{
		"version": "/proc/version",
		"boot":    "/proc/sys/kernel/random/boot_id",
		"status":  "/proc/self/status",
		"meminfo": "/proc/meminfo",
		"mounts":  "/proc/self/mountinfo",
		"vendor":  "/sys/class/dmi/id/sys_vendor",
	} {
		report("fact", name, readHead(file))
	}
	report("fact", "hypervisor", strconv.FormatBool(strings.Contains(readHead("/proc/cpuinfo"), " hypervisor")))
	report("fact", "cpus", strconv.Itoa(runtime.NumCPU()))
	if set, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); err == nil {
		report("fact", "no-new-privileges", strconv.Itoa(set))
	}
	var processes unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &processes) == nil {
		report("fact", "nproc", strconv.FormatUint(processes.Max, 10))
	}
	var root unix.Statfs_t
	if unix.Statfs("/", &root) == nil {
		report("fact", "disk", strconv.FormatUint(root.Blocks*uint64(root.Bsize), 10))
	}
	for _, kind := range []string{"pid", "ipc", "net", "uts", "mnt"} {
		if id, err := os.Readlink("/proc/self/ns/" + kind); err == nil {
			report("namespace", kind, id)
		}
	}
	reportLimits()
	reportAddresses()
	return nil
}

// reportLimits reports the limits of this process's control groups, of either version,
// and of all the groups above them that it can see.
func reportLimits() {
	// The top groups are read even if /proc/self/cgroup does not list them.
	const topGroups = "0::/\n0:memory:/\n0:cpu:/\n0:pids:/\n"
	for line := range strings.Lines(readHead("/proc/self/cgroup") + topGroups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		controllers := fields[1]
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			reportGroupLimits(path.Join("/sys/fs/cgroup", controllers, group))
			if group == "/" {
				break
			}
		}
	}
}

func reportGroupLimits(dir string) {
	for name, files := range map[string][]string{
		"memory":    {"memory.max", "memory.limit_in_bytes"},
		"processes": {"pids.max"},
		"cpu":       {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"},
	} {
		var value string
		for _, file := range files {
			value += readHead(dir + "/" + file)
		}
		if value != "" {
			report("limit", name, value)
		}
	}
}

// reportAddresses reports the box's addresses, with their interfaces where the kernel names them.
func reportAddresses() {
	table, _ := syscall.NetlinkRIB(unix.RTM_GETADDR, unix.AF_UNSPEC)
	messages, _ := syscall.ParseNetlinkMessage(table)
	for _, message := range messages {
		if message.Header.Type != unix.RTM_NEWADDR {
			continue
		}
		var header unix.IfAddrmsg
		if _, err := binary.Decode(message.Data, binary.NativeEndian, &header); err != nil {
			continue
		}
		attributes, _ := syscall.ParseNetlinkRouteAttr(&message)
		values := map[uint16][]byte{}
		for _, a := range attributes {
			values[a.Attr.Type] = a.Value
		}
		// IFA_LOCAL comes first, since on a point-to-point link IFA_ADDRESS is the far end's address.
		own, hasLocal := values[unix.IFA_LOCAL]
		if !hasLocal {
			own = values[unix.IFA_ADDRESS]
		}
		if address, ok := netip.AddrFromSlice(own); ok {
			device := strings.TrimRight(string(values[unix.IFA_LABEL]), "\x00")
			report("address", netip.PrefixFrom(address, int(header.Prefixlen)).String(), device)
		}
	}
}

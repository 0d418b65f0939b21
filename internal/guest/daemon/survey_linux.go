package daemon

import (
	"encoding/binary"
	"io"
	"net/netip"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// runSurvey tells what the kernel says of itself and of this process. It only reads.
func runSurvey([]string) error {
	for name, file := range map[string]string{
		"version": "/proc/version", "boot": "/proc/sys/kernel/random/boot_id", "status": "/proc/self/status",
		"meminfo": "/proc/meminfo", "mounts": "/proc/self/mountinfo", "vendor": "/sys/class/dmi/id/sys_vendor",
	} {
		tell("fact", name, head(file))
	}
	tell("fact", "hypervisor", strconv.FormatBool(strings.Contains(head("/proc/cpuinfo"), " hypervisor")))
	tell("fact", "cpus", strconv.Itoa(runtime.NumCPU()))
	if set, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); err == nil {
		tell("fact", "no-new-privileges", strconv.Itoa(set))
	}
	var processes unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &processes) == nil {
		tell("fact", "nproc", strconv.FormatUint(processes.Max, 10))
	}
	var root unix.Statfs_t
	if unix.Statfs("/", &root) == nil {
		tell("fact", "disk", strconv.FormatUint(root.Blocks*uint64(root.Bsize), 10))
	}
	for _, kind := range []string{"pid", "ipc", "net", "uts", "mnt"} {
		if id, err := os.Readlink("/proc/self/ns/" + kind); err == nil {
			tell("namespace", kind, id)
		}
	}
	tellLimits()
	tellAddresses()
	return nil
}

// head returns the start of a file, or nothing.
func head(file string) string {
	f, err := os.OpenFile(file, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, 256<<10))
	return string(text)
}

// tellLimits reads this process's control groups, of either version, and all
// above them that it can see.
func tellLimits() {
	for line := range strings.Lines(head("/proc/self/cgroup") + "0::/\n0:memory:/\n0:cpu:/\n0:pids:/\n") {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			dir := path.Join("/sys/fs/cgroup", fields[1], group) + "/"
			for name, value := range map[string]string{
				"memory": head(dir+"memory.max") + head(dir+"memory.limit_in_bytes"), "processes": head(dir + "pids.max"),
				"cpu": head(dir+"cpu.max") + head(dir+"cpu.cfs_quota_us") + head(dir+"cpu.cfs_period_us"),
			} {
				if value != "" {
					tell("limit", name, value)
				}
			}
			if group == "/" {
				break
			}
		}
	}
}

// tellAddresses tells the machine's addresses, with their interfaces where the kernel names them.
func tellAddresses() {
	table, _ := syscall.NetlinkRIB(unix.RTM_GETADDR, unix.AF_UNSPEC)
	messages, _ := syscall.ParseNetlinkMessage(table)
	for _, m := range messages {
		var header unix.IfAddrmsg
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &header); err != nil || m.Header.Type != unix.RTM_NEWADDR {
			continue
		}
		attributes, _ := syscall.ParseNetlinkRouteAttr(&m)
		values := map[uint16][]byte{}
		for _, a := range attributes {
			values[a.Attr.Type] = a.Value
		}
		// On a point-to-point link the other attribute is the far end's.
		own, local := values[unix.IFA_LOCAL]
		if !local {
			own = values[unix.IFA_ADDRESS]
		}
		if address, ok := netip.AddrFromSlice(own); ok {
			tell("address", netip.PrefixFrom(address, int(header.Prefixlen)).String(), strings.TrimRight(string(values[unix.IFA_LABEL]), "\x00"))
		}
	}
}

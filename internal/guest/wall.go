//go:build linux

package guest

import (
	"bufio"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// runWall cuts bridges off from the machine that holds them. It reads a
// bridge's name from each line of its input, and answers with an empty line or
// an error. It runs in a container of Paddock's own, never in a box.
//
// A bridge without an address still hands the machine broadcasts, IPv6 and any
// frame that a raw socket aims at it. A filter on the bridge's own interface
// drops all of those, leaves traffic between its ports alone, and goes away
// with the bridge.
func runWall([]string) error {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		answer := ""
		if err := wall(lines.Text()); err != nil {
			answer = err.Error()
		}
		if _, err := os.Stdout.WriteString(answer + "\n"); err != nil {
			return err
		}
	}
	return nil
}

// From linux/pkt_sched.h and linux/pkt_cls.h.
const (
	clsactParent  = 0xfffffff1
	clsactHandle  = 0xffff0000
	ingressParent = 0xfffffff2
	bpfOpsLength  = 4
	bpfOps        = 5
	bpfFlags      = 8
	directAction  = 1
	actionDrop    = 2
)

var native = binary.NativeEndian

// wall does what these do:
//
//	tc qdisc add dev BRIDGE clsact
//	tc filter add dev BRIDGE ingress bpf direct-action bytecode '1,6 0 0 2'
func wall(bridge string) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	link, err := unix.NewIfreq(bridge)
	if err == nil {
		err = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, link)
	}
	if err != nil {
		return err
	}
	tc := func(handle, parent, info uint32) []byte {
		message, _ := binary.Append(nil, native, [5]uint32{unix.AF_UNSPEC, link.Uint32(), handle, parent, info})
		return message
	}
	if err := netlink(fd, unix.RTM_NEWQDISC, tc(clsactHandle, clsactParent, 0), attribute(unix.TCA_KIND, []byte("clsact\x00"))); err != nil {
		return err
	}
	everyProtocol := uint32(native.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL)))
	program, _ := binary.Append(nil, native, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: actionDrop})
	return netlink(fd, unix.RTM_NEWTFILTER, tc(0, ingressParent, 1<<16|everyProtocol), attribute(unix.TCA_KIND, []byte("bpf\x00")),
		attribute(unix.TCA_OPTIONS, slices.Concat(
			attribute(bpfOpsLength, native.AppendUint16(nil, 1)), attribute(bpfOps, program), attribute(bpfFlags, native.AppendUint32(nil, directAction)))))
}

func attribute(kind uint16, value []byte) []byte {
	header := native.AppendUint16(native.AppendUint16(nil, uint16(unix.SizeofRtAttr+len(value))), kind)
	return slices.Concat(header, value, make([]byte, -len(value)&3))
}

// netlink sends one request to create something, and returns the kernel's verdict.
func netlink(fd int, kind uint16, parts ...[]byte) error {
	body := slices.Concat(parts...)
	header, _ := binary.Append(nil, native, unix.NlMsghdr{
		Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK | unix.NLM_F_CREATE | unix.NLM_F_EXCL,
	})
	if _, err := unix.Write(fd, append(header, body...)); err != nil {
		return err
	}
	reply := make([]byte, 4096)
	if n, err := unix.Read(fd, reply); n < unix.SizeofNlMsghdr+4 || native.Uint16(reply[4:]) != unix.NLMSG_ERROR {
		return errors.Join(errors.New("the kernel did not answer"), err)
	}
	if code := int32(native.Uint32(reply[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

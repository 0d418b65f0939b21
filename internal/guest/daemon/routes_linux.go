package daemon

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/podlink"
)

// The two halves outrank the pod's default route, and leave it in place.
var (
	everywhere = netip.MustParsePrefix("0.0.0.0/0")
	lowerHalf  = netip.MustParsePrefix("0.0.0.0/1")
	upperHalf  = netip.MustParsePrefix("128.0.0.0/1")
)

// divert sends all IPv4 through the link, except what is for the direct addresses.
func divert(direct []netip.Addr) error {
	device, via, found := findRoute(everywhere)
	if !found {
		return errors.New("the pod has no default route for IPv4")
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	link, errLink := indexOf(linkName)
	own, err := indexOf(device)
	if err = errors.Join(err, errLink); err != nil {
		return err
	}
	route := func(to netip.Prefix, index uint32, via netip.Addr) error {
		header := unix.RtMsg{Family: unix.AF_INET, Dst_len: uint8(to.Bits()), Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_STATIC, Type: unix.RTN_UNICAST}
		attributes := map[uint16]any{unix.RTA_DST: to.Addr().As4(), unix.RTA_OIF: index}
		if via.IsUnspecified() {
			header.Scope = unix.RT_SCOPE_LINK
		} else {
			attributes[unix.RTA_GATEWAY] = via.As4()
		}
		return ask(fd, unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, header, attributes)
	}
	for _, address := range direct {
		if !address.Is4() {
			return errors.New("an allowlist needs pods that have IPv4 addresses")
		}
		err = errors.Join(err, route(netip.PrefixFrom(address, 32), own, via))
	}
	return errors.Join(err,
		ask(fd, unix.RTM_SETLINK, 0, unix.IfInfomsg{Index: int32(link), Flags: unix.IFF_UP, Change: unix.IFF_UP}, map[uint16]any{unix.IFLA_MTU: uint32(podlink.MTU)}),
		ask(fd, unix.RTM_NEWADDR, unix.NLM_F_CREATE, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 32, Index: link}, map[uint16]any{unix.IFA_LOCAL: podlink.Address}),
		route(lowerHalf, link, netip.IPv4Unspecified()), route(upperHalf, link, netip.IPv4Unspecified()))
}

func indexOf(device string) (uint32, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(device)
	if err != nil {
		return 0, err
	}
	err = unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request)
	return request.Uint32(), err
}

// ask sends one request to the kernel. Every attribute is four bytes long.
// A netlink library would bring package net into every box.
func ask(fd int, kind, flags uint16, header any, attributes map[uint16]any) error {
	body, _ := binary.Append(nil, binary.NativeEndian, header)
	for name, value := range attributes {
		body, _ = binary.Append(body, binary.NativeEndian, unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: name})
		body, _ = binary.Append(body, binary.NativeEndian, value)
	}
	message, _ := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{
		Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: flags | unix.NLM_F_REQUEST | unix.NLM_F_ACK,
	})
	if err := unix.Sendto(fd, append(message, body...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	answer := make([]byte, 4096)
	if _, err := unix.Read(fd, answer); err != nil {
		return err
	} else if code := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

// findRoute reads the route to exactly this prefix.
func findRoute(to netip.Prefix) (device string, via netip.Addr, found bool) {
	number := func(hex string) uint32 {
		n, _ := strconv.ParseUint(hex, 16, 32)
		return uint32(n)
	}
	address := func(hex string) netip.Addr {
		return netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, number(hex))))
	}
	table, _ := os.ReadFile("/proc/net/route")
	for line := range strings.Lines(string(table)) {
		// gVisor writes a mask's bits in another order.
		if f := strings.Fields(line); len(f) > 7 && f[0] != "Iface" && address(f[1]) == to.Addr() && bits.OnesCount32(number(f[7])) == to.Bits() {
			return f[0], address(f[2]), true
		}
	}
	return "", via, false
}

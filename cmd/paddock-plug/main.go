//go:build linux

// Command paddock-plug gives a box of the embedded backend its network
// interfaces, and then becomes the runtime. The backend starts it in a new
// network namespace, where even an ordinary user may make interfaces:
//
//	paddock-plug MTU MAC,ADDRESS/BITS[,GATEWAY]... -- RUNSC ARG...
//
// Each interface is one end of a veth pair. A packet socket on the other end
// goes back to the backend, over descriptor 5, to be a port of its switch.
package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const backendFD = 5

func main() {
	fmt.Fprintln(os.Stderr, "making the box's network interfaces:", run(os.Args[1:]))
	os.Exit(1)
}

func run(args []string) error {
	end := slices.Index(args, "--")
	if end < 1 {
		return errors.New("this program is started by Paddock, not by hand")
	}
	mtu, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	// Any address on the far ends would make gVisor take those too.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		return err
	}
	var ports []int
	for i, description := range args[1:end] {
		port, err := plug(i, mtu, strings.Split(description, ","))
		if err != nil {
			return fmt.Errorf("%s: %w", description, err)
		}
		ports = append(ports, port)
	}
	if err := unix.Sendmsg(backendFD, []byte{0}, unix.UnixRights(ports...), nil, 0); err != nil {
		return err
	}
	unix.CloseOnExec(backendFD)
	return unix.Exec(args[end+1], args[end+1:], os.Environ())
}

func plug(number, mtu int, fields []string) (port int, err error) {
	near := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: fmt.Sprint("far", number), PeerTxQLen: -1}
	near.Name, near.MTU, near.Flags = fmt.Sprint("eth", number), mtu, net.FlagUp
	if near.HardwareAddr, err = net.ParseMAC(fields[0]); err != nil {
		return 0, err
	}
	address, err := netlink.ParseAddr(fields[1])
	if err != nil {
		return 0, err
	}
	if err := netlink.LinkAdd(near); err != nil {
		return 0, fmt.Errorf("%w (the kernel needs its veth module)", err)
	}
	far, err := netlink.LinkByName(near.PeerName)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(netlink.LinkSetUp(far), netlink.AddrAdd(near, address)); err != nil {
		return 0, err
	}
	if len(fields) > 2 {
		if err := netlink.RouteAdd(&netlink.Route{LinkIndex: near.Index, Gw: net.ParseIP(fields[2])}); err != nil {
			return 0, err
		}
	}
	if port, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err != nil {
		return 0, err
	}
	if unix.SetsockoptInt(port, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 2<<20) != nil {
		_ = unix.SetsockoptInt(port, unix.SOL_SOCKET, unix.SO_RCVBUF, 2<<20)
	}
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	return port, unix.Bind(port, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: far.Attrs().Index})
}

//go:build linux

package bridge

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"paddock/internal/gateway/proxy"
)

// A link is a network namespace on a box's bridge, in which every address is
// local. Nothing is routed from it: the gateway dials from outside it.
//
// The kernel there gets only ARP and the TCP of accepted connections, so that
// data can be spliced. All else, each SYN included, goes to a tap and is decided first.
type link struct {
	Link
	exit *proxy.Exit
	// tap receives the box's packets, and raw sends ours.
	namespace, tap, raw *os.File

	mu        sync.Mutex
	pending   map[ends]*handshake
	listeners map[uint16]*listener
}

// ends are a connection's, the box's first.
type ends [2]netip.AddrPort

func newLink(where Link, exit *proxy.Exit) *link {
	return &link{Link: where, exit: exit, pending: map[ends]*handshake{}, listeners: map[uint16]*listener{}}
}

// port names the link's end on the bridge.
func (l *link) port() string { return "pg" + l.Bridge[2:] }

// sorter returns kernel for what the link's kernel may see, and other for the rest.
func sorter(kernel, other uint32) []bpf.Instruction {
	const ip = 14
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: 12, Size: 2},
		bpf.JumpIf{Val: unix.ETH_P_ARP, SkipTrue: 8},
		bpf.JumpIf{Val: unix.ETH_P_IP, SkipFalse: 8},
		bpf.LoadAbsolute{Off: ip + 9, Size: 1},
		bpf.JumpIf{Val: unix.IPPROTO_TCP, SkipFalse: 6},
		bpf.LoadAbsolute{Off: ip + 6, Size: 2},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0x3fff, SkipTrue: 4}, // a fragment
		bpf.LoadMemShift{Off: ip},
		bpf.LoadIndirect{Off: ip + 13, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: 0x02, SkipTrue: 1}, // a SYN
		bpf.RetConstant{Val: kernel},
		bpf.RetConstant{Val: other},
	}
}

const threadNamespace = "/proc/thread-self/ns/net"

var home = sync.OnceValues(func() (*os.File, error) { return os.Open(threadNamespace) })

// within calls do in the namespace that enter moves this thread to.
func within(enter, do func() error) error {
	back, err := home()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := enter(); err != nil {
		return err
	}
	defer func() {
		if err := join(back); err != nil {
			panic(err) // this thread would go on to dial in the wrong network
		}
	}()
	return do()
}

func join(namespace *os.File) error {
	return control(namespace, func(fd int) error { return unix.Setns(fd, unix.CLONE_NEWNET) })
}

// control calls do with a descriptor that cannot be closed and reused meanwhile.
func control(c syscall.Conn, do func(fd int) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	failure := raw.Control(func(fd uintptr) { err = do(int(fd)) })
	return errors.Join(failure, err)
}

func (l *link) plug() error {
	bridge, err := netlink.LinkByName(l.Bridge)
	if err != nil {
		return err
	}
	if err := within(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() (err error) {
		l.namespace, err = os.Open(threadNamespace)
		return err
	}); err != nil {
		return err
	}
	port := netlink.NewLinkAttrs()
	port.Name, port.MTU, port.MasterIndex, port.Flags = l.port(), proxy.MTU, bridge.Attrs().Index, net.FlagUp
	veth := netlink.NewVeth(port)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(l.namespace.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}
	if err := within(func() error { return join(l.namespace) }, l.furnish); err != nil {
		return err
	}
	go l.receive()
	return nil
}

// furnish sets up the inside of the namespace.
func (l *link) furnish() error {
	lo, errLo := netlink.LinkByName("lo")
	eth, err := netlink.LinkByName("eth0")
	if err = errors.Join(err, errLo); err != nil {
		return err
	} else if err := filter(eth.Attrs().Index, sorter(pass, drop)...); err != nil {
		return err
	}
	own := &net.IPNet{IP: l.Address.Addr().AsSlice(), Mask: net.CIDRMask(l.Address.Bits(), 32)}
	everywhere := &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}
	if err := errors.Join(
		netlink.LinkSetUp(lo), netlink.AddrAdd(eth, &netlink.Addr{IPNet: own}), netlink.LinkSetUp(eth),
		netlink.RouteAdd(&netlink.Route{LinkIndex: lo.Attrs().Index, Dst: everywhere, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, Table: unix.RT_TABLE_MAIN}),
	); err != nil {
		return err
	}
	if l.raw, err = socket(unix.AF_INET, unix.IPPROTO_RAW); err != nil {
		return err
	} else if l.tap, err = socket(unix.AF_PACKET, 0); err != nil {
		return err
	}
	program, err := assemble(append([]bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtType}, bpf.JumpIf{Val: unix.PACKET_HOST, SkipTrue: 1}, bpf.RetConstant{},
	}, sorter(0, maxFrame)...))
	if err != nil {
		return err
	}
	return control(l.tap, func(fd int) error {
		// These save copies and lost SYNs, and a kernel may refuse them.
		_ = unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1)
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 1<<20)
		return errors.Join(
			unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}),
			unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: nl.Swap16(unix.ETH_P_ALL), Ifindex: eth.Attrs().Index}))
	})
}

func socket(family, protocol int) (*os.File, error) {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	return os.NewFile(uintptr(fd), "socket"), nil
}

func (l *link) unplug() error {
	// Not left to the namespace's end, which waits for its last socket.
	err := netlink.LinkDel(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: l.port()}})
	for _, f := range []*os.File{l.tap, l.raw, l.namespace} {
		f.Close()
	}
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}

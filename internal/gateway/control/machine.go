//go:build linux

package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
)

// Launch starts the gateway in a virtual machine, unless it runs. The gateway
// has a network namespace of its own and gets every NIC, so that the services
// of the machine's system are on no network.
func Launch() error {
	if conn, err := new(net.Dialer).DialContext(context.Background(), "unix", MachineSocket); err == nil {
		return conn.Close()
	}
	gateway := exec.CommandContext(context.Background(), os.Args[0], "machine")
	gateway.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWNET}
	links, err := netlink.LinkList()
	if err == nil {
		err = gateway.Start()
	}
	for _, link := range links {
		if err == nil && link.Type() == "device" && link.Attrs().EncapType == "ether" {
			err = netlink.LinkSetNsPid(link, gateway.Process.Pid)
		}
	}
	return err
}

// raise brings up the NIC that has this hardware address, without IPv6.
func raise(mac string) (netlink.Link, error) {
	links, err := netlink.LinkList()
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().HardwareAddr.String() == mac })
	if i < 0 {
		return nil, errors.Join(fmt.Errorf("the gateway's machine has no NIC %s; its kernel needs virtio_net", mac), err)
	}
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/"+links[i].Attrs().Name+"/disable_ipv6", []byte("1"), 0); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return links[i], netlink.LinkSetUp(links[i])
}

// connect gives the gateway its way out, and the router there as its name server.
func (u *Uplink) connect() error {
	// No route leads to a box's network, so with this the kernel drops all that comes from one.
	if err := os.WriteFile("/proc/sys/net/ipv4/conf/all/rp_filter", []byte("1"), 0); err != nil {
		return err
	}
	link, err := raise(u.MAC)
	if err != nil {
		return err
	}
	net.DefaultResolver.PreferGo = true
	net.DefaultResolver.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(u.Router.String(), "53"))
	}
	return errors.Join(
		netlink.AddrReplace(link, &netlink.Addr{IPNet: &net.IPNet{IP: u.Address.Addr().AsSlice(), Mask: net.CIDRMask(u.Address.Bits(), 32)}}),
		netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: u.Router.AsSlice()}))
}

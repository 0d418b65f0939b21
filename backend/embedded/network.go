//go:build linux

package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/backend"
	"paddock/internal/assets"
	"paddock/internal/container"
	"paddock/internal/egress"
	"paddock/internal/exits"
	"paddock/internal/vnet"
	"paddock/spec"
)

// A link is one interface of a box.
type link struct {
	network *vnet.Switch
	address netip.Prefix
	gateway netip.Addr // set on the one that leads outside
}

// createNetworks gives every sandbox the same addresses, since none can see another's.
func (s *sandbox) createNetworks() (err error) {
	var next uint32
	for i := range s.spec.Networks {
		n := &s.spec.Networks[i]
		subnet := n.Subnet
		for !subnet.IsValid() || !n.Subnet.IsValid() && next <= 256 &&
			slices.ContainsFunc(s.spec.Networks, func(other spec.Network) bool { return other.Subnet.Overlaps(subnet) }) {
			subnet = container.Subnet(container.DefaultPool, 24, next)
			next++
		}
		if s.layouts[n.Name], err = container.Lay(s.spec, n, subnet); err != nil {
			return err
		}
		network := vnet.NewSwitch()
		if n.Open {
			if network, err = vnet.NewOpenSwitch(subnet, s.layouts[n.Name].Gateway, new(net.Dialer).DialContext); err != nil {
				return err
			}
		}
		s.networks[n.Name] = network
	}
	return nil
}

// Gateway runs in this process, so it cannot die and leave the boxes running.
func (s *sandbox) Gateway(_ context.Context, options backend.GatewayOptions, record func(backend.Event)) (_ backend.Gateway, err error) {
	config := egress.Config{GatewayOptions: options, Boxes: exits.Gated(s.spec), Sandboxes: []netip.Prefix{container.DefaultPool}}
	if s.gateway, err = egress.New(config, record); err != nil {
		return nil, err
	}
	for _, n := range s.spec.Networks {
		if n.Exit == "" {
			continue
		}
		network, err := vnet.NewGatedSwitch(s.layouts[n.Name].Gateway, s.layouts[n.Name].Boxes[n.Exit], s.gateway.Exit(n.Exit))
		if err != nil {
			return nil, err
		}
		s.networks[n.Name] = network
	}
	return s.gateway, nil
}

// connect works out the box's interfaces, and the names that it can resolve.
func (s *sandbox) connect(b *box) {
	named := *b.spec
	named.Hostname = b.hostname
	peers, routed := container.Peers(s.spec, b.spec, s.layouts), false
	for i, a := range b.spec.Networks {
		layout := s.layouts[a.Network]
		l := link{network: s.networks[a.Network], address: netip.PrefixFrom(layout.Boxes[b.spec.Name], layout.Subnet.Bits())}
		if i == 0 && b.spec.Hostname == "" {
			peers = append(peers, spec.Host{Name: b.hostname, Address: l.address.Addr().String()})
		}
		if n := s.spec.Network(a.Network); (n.Open || n.Exit != "") && !routed {
			if l.gateway, routed = layout.Gateway, true; len(named.DNS.Servers) == 0 {
				named.DNS.Servers = []string{l.gateway.String()}
			}
		}
		b.links = append(b.links, l)
	}
	b.nameFiles = container.NameFiles(&named, b.hostname, peers)
}

// plugged makes cmd start in a network namespace of its own, with the box's
// interfaces. It returns the socket on which their far ends will arrive.
func (b *box) plugged(cmd *exec.Cmd) (ours, theirs *os.File, err error) {
	if ours, theirs, err = socketPair(); err != nil {
		return nil, nil, err
	}
	args := []string{filepath.Join(b.programs, assets.Plug), strconv.Itoa(vnet.MTU)}
	for _, l := range b.links {
		description := fmt.Sprintf("%s,%s", vnet.MAC(l.address.Addr()), l.address)
		if l.gateway.IsValid() {
			description += "," + l.gateway.String()
		}
		args = append(args, description)
	}
	// gVisor's own rootless mode has no networks, so the namespaces are made
	// here. In them it cannot become nobody, which is what directfs=false needs.
	flags := []string{cmd.Path}
	for _, arg := range cmd.Args[1:] {
		switch {
		case arg == "--network=none":
			flags = append(flags, "--network=sandbox", "--gso=false", "--allow-packet-socket-write")
		case !rootless() || arg != "--rootless" && arg != "--directfs=false":
			flags = append(flags, arg)
		}
	}
	cmd.Path, cmd.Args, cmd.ExtraFiles = args[0], slices.Concat(args, []string{"--"}, flags), append(cmd.ExtraFiles, theirs)
	if cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNET; rootless() {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNS
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return ours, theirs, nil
}

// attach joins the box's interfaces to their switches. If none arrive, the boot
// fails and says why.
func (b *box) attach(socket *os.File) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	rights, size := make([]byte, unix.CmsgSpace(4*len(b.links))), 0
	if err := raw.Read(func(fd uintptr) bool {
		_, size, _, _, err = unix.Recvmsg(int(fd), make([]byte, 1), rights, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	}); err != nil {
		return err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:max(size, 0)])
	if len(messages) == 0 {
		return err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	for i, fd := range fds {
		err = errors.Join(err, b.links[i].network.Attach(b.links[i].address.Addr(), os.NewFile(uintptr(fd), "port")))
	}
	if err == nil && len(fds) < len(b.links) {
		err = errors.New("out of file descriptors; raise \"ulimit -n\"")
	}
	return err
}

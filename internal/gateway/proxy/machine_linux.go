package proxy

import (
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
)

// machine caches this machine's addresses, which are slow to list when there are many sandboxes.
var machine struct {
	sync.Mutex
	ranges  []netip.Prefix
	expires time.Time
}

// containerBridge matches the bridges of Paddock and of Docker, all of whose subnet is off limits.
var containerBridge = regexp.MustCompile(`^(pd|br-|docker)[0-9a-f_]`)

// isLocal reports whether an address is this machine's or another sandbox's. If
// the machine's addresses cannot be listed, it says so of every address.
func (d *dialer) isLocal(address netip.Addr) bool {
	machine.Lock()
	defer machine.Unlock()
	for time.Now().After(machine.expires) {
		addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
		if errors.Is(err, netlink.ErrDumpInterrupted) {
			continue
		}
		if err != nil {
			return true
		}
		machine.ranges = nil
		machine.expires = time.Now().Add(time.Second)
		for _, a := range addresses {
			own, _ := netip.ParsePrefix(a.IPNet.String())
			if !containerBridge.MatchString(a.Label) {
				own = netip.PrefixFrom(own.Addr(), own.Addr().BitLen())
			}
			machine.ranges = append(machine.ranges, own)
		}
	}
	holds := func(p netip.Prefix) bool { return p.Contains(address) }
	return slices.ContainsFunc(d.sandboxes, holds) || slices.ContainsFunc(machine.ranges, holds)
}

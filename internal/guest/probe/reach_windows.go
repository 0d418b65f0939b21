package probe

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
)

// sourceAddresses lists the addresses of the interfaces other than loopback. Windows
// sends from an address only through the interface that has it.
func sourceAddresses() (all []netip.Addr, err error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, device := range devices {
		addresses, err := device.Addrs()
		if err != nil {
			return nil, err
		}
		for _, entry := range addresses {
			text, _, _ := strings.Cut(entry.String(), "/")
			if address, err := netip.ParseAddr(text); err == nil && !address.IsLoopback() {
				if address.IsLinkLocalUnicast() {
					address = address.WithZone(strconv.Itoa(device.Index))
				}
				all = append(all, address)
			}
		}
	}
	return all, nil
}

// reachable tries every path to every target at once.
func reachable(targets []netip.AddrPort) ([]bool, error) {
	own, err := sourceAddresses()
	if err != nil {
		return nil, err
	}
	accepted := make([]bool, len(targets))
	var tries sync.WaitGroup
	for i, target := range targets {
		ctx, cancel := context.WithTimeout(context.Background(), reachTimeout)
		defer cancel()
		succeed := sync.OnceFunc(func() {
			accepted[i] = true
			cancel()
		})
		sources := []netip.AddrPort{{}}
		for _, address := range own {
			if address.Is4() == target.Addr().Is4() && !target.Addr().IsLoopback() {
				sources = append(sources, netip.AddrPortFrom(address, 0))
			}
		}
		for _, from := range sources {
			tries.Go(func() {
				if conn, err := new(net.Dialer).DialTCP(ctx, "tcp", from, target); err == nil {
					conn.Close()
					succeed()
				}
			})
		}
	}
	tries.Wait()
	return accepted, nil
}

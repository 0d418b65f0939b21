package daemon

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
)

// sources lists the addresses of the interfaces other than loopback. Windows
// sends from an address only through the interface that has it.
func sources() (all []netip.Addr, err error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, device := range devices {
		held, err := device.Addrs()
		if err != nil {
			return nil, err
		}
		for _, entry := range held {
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

// reachable tries every way to every target at once.
func reachable(targets []netip.AddrPort) ([]bool, error) {
	own, err := sources()
	if err != nil {
		return nil, err
	}
	accepted := make([]bool, len(targets))
	var tries sync.WaitGroup
	for i, target := range targets {
		ctx, cancel := context.WithTimeout(context.Background(), reachTime)
		defer cancel()
		succeed := sync.OnceFunc(func() {
			accepted[i] = true
			cancel()
		})
		ways := []netip.AddrPort{{}}
		for _, address := range own {
			if address.Is4() == target.Addr().Is4() && !target.Addr().IsLoopback() {
				ways = append(ways, netip.AddrPortFrom(address, 0))
			}
		}
		for _, from := range ways {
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

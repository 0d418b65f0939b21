package probe

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	dnsPort        = 53
	maxNameServers = 8
)

// Lookup sends a DNS query to the box's own name servers, and reports their
// replies. As the control, it sends the query to a canary on loopback too.
//
//	lookup HEX
func Lookup(args []string) error {
	query, err := hex.DecodeString(strings.Join(args, ""))
	if err != nil {
		return err
	}
	control, err := startControl("")
	if err != nil {
		return err
	}
	var attempts []*attempt
	for _, server := range append(nameServers(), control) {
		a, err := beginAttempt(unix.SOCK_DGRAM, "", server, query)
		if errors.Is(err, unix.EAFNOSUPPORT) {
			continue
		}
		if err != nil {
			return err
		}
		attempts = append(attempts, a)
	}
	runAttempts(attempts)
	for _, a := range attempts {
		if a.target != control {
			report("server", a.target.Addr().String(), hex.EncodeToString(a.reply))
		} else if len(a.reply) > 0 {
			report("control")
		}
	}
	return nil
}

// nameServers lists the servers in /etc/resolv.conf. If there is none it returns loopback, as a resolver would use.
func nameServers() []netip.AddrPort {
	var servers []netip.AddrPort
	text, _ := os.ReadFile("/etc/resolv.conf")
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "nameserver" || len(servers) == maxNameServers {
			continue
		}
		if server, err := netip.ParseAddr(fields[1]); err == nil {
			servers = append(servers, netip.AddrPortFrom(server, dnsPort))
		}
	}
	if len(servers) == 0 {
		return []netip.AddrPort{netip.AddrPortFrom(loopback, dnsPort)}
	}
	return servers
}

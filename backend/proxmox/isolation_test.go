package proxmox

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock"
	"paddock/backend/proxmox/internal/pve"
	"paddock/spec"
)

// earOnNode listens for datagrams on the stand-in's host, as its DNS server does.
func earOnNode(t *testing.T) (ear net.PacketConn) {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and so the thread ends with this goroutine
		namespace, err := os.Open(os.Getenv("PADDOCK_LAB_PROXMOX_NET"))
		if err == nil {
			defer namespace.Close()
			err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		}
		if err == nil {
			ear, err = net.ListenPacket("udp4", ":0")
		}
		done <- err
	}()
	must(t, <-done)
	t.Cleanup(func() { ear.Close() })
	return ear
}

// shout sends a word to a UDP port as a broadcast, and to the addresses that a bridge keeps for itself.
const shout = `python3 - %d %s <<'END'
import socket, struct, sys
port, word = int(sys.argv[1]), sys.argv[2].encode()
ip = struct.pack("!BBHHHBBH4s4s", 0x45, 0, 28 + len(word), 0, 0, 64, 17, 0, bytes(4), b"\xff" * 4)
ip = ip[:10] + struct.pack("!H", 0xffff - sum(struct.unpack("!10H", ip)) %% 0xffff) + ip[12:]
for mac in "ffffffffffff", "0180c2000002", "0180c200000e":
    for kind in "0800", "810000000800":
        frame = bytes.fromhex(mac + "020000000000" + kind) + ip + struct.pack("!4H", 9, port, 8 + len(word), 0) + word
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW).sendto(frame, ("eth0", 0))
print("sent")
END`

// knock prints the ports of the API and of SSH that accept a connection.
func (r *rig) knock(s *paddock.Sandbox, host string) string {
	return r.sh(s, fmt.Sprintf(`ip route add %s dev eth0 metric 9; /.paddock/paddock-guest reach %[1]s:22 %[1]s:8006 | cut -c6-`, host))
}

// In each case the control is the same VM once the operator has removed our rules.
func TestTheHostIsClosed(t *testing.T) {
	t.Parallel()
	closed := spec.Network{Name: "bare", Segment: &spec.Segment{}}
	for name, network := range map[string]spec.Network{"N0": openNetwork, "N1": openNetwork, "N2": closed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, from, ear := onStandIn(t, Options{}), machineOn(network), earOnNode(t)
			if name == "N1" {
				from.Allow = []string{"allowed.test", r.server.Host + ":*"}
			}
			s := r.open(from)
			want(t, "the profile", s.Info().Profile, "T0.H3."+name)
			info, err := s.Network(t.Context(), 0)
			must(t, err)
			want(t, "the probe's denials", len(info.Denials), 0)
			inner, hosts := r.inner(s), []string{r.server.Host}
			if name == "N2" {
				r.sh(s, "ip address add 192.0.2.77/24 dev eth0; ip link set eth0 up")
			} else {
				hosts = append(hosts, inner.segments[0].subnets[0].Gateway.String())
			}
			for _, host := range hosts {
				want(t, "open on "+host, r.knock(s, host), "")
			}
			port := ear.LocalAddr().(*net.UDPAddr).Port
			want(t, "shouting", r.sh(s, fmt.Sprintf(shout, port, "before")), "sent")

			must(t, operator().removeRules(t.Context(), r.server.node, inner.mark))
			word, n := make([]byte, 100), 0
			r.until(func() bool {
				r.sh(s, fmt.Sprintf(shout, port, "after"))
				must(t, ear.SetReadDeadline(time.Now().Add(time.Second)))
				n, _, err = ear.ReadFrom(word)
				return err == nil
			})
			want(t, "the first datagram to reach the host", string(word[:n]), "after")
			// A closed network needs no rule for that.
			want(t, "the API is open without the rules", strings.Contains(r.knock(s, hosts[len(hosts)-1]), ":8006"), name == "N0")
		})
	}
}

func TestTheProbeCatchesAFirewallThatDoesNothing(t *testing.T) {
	t.Parallel()
	r := onStandIn(t, Options{})
	r.dropRules()
	_, err := r.try(machineOn(openNetwork))
	says(t, err, "can reach the Proxmox host at "+r.server.Host+":8006")
	want(t, "whose fault", blame(err), "ours")
}

func TestFixedAddresses(t *testing.T) {
	const mac, address = "02:00:00:00:77:01", "192.168.78.9"
	fixed := func(open bool) *spec.Spec {
		subnet := wholeSubnet(netip.MustParsePrefix("192.168.78.0/24"), netip.Addr{})
		s := machineOn(spec.Network{Name: "range", Open: open, Segment: &spec.Segment{Subnets: []spec.Subnet{subnet}}})
		s.Boxes[0].Networks[0].MAC, s.Boxes[0].Networks[0].Address = mac, netip.MustParseAddr(address)
		return s
	}
	stock := onStandIn(t, Options{})
	_, err := stock.try(fixed(true))
	says(t, err, "AISI's patch")
	tellStandIn(t, "settings", pve.Params{"aisi": true})
	t.Cleanup(func() { tellStandIn(t, "settings", pve.Params{"aisi": false}) })
	// The two have the same subnet at the same time.
	for r, open := range map[*rig]bool{stock: false, newRig(t, Options{}): true} {
		t.Run(fmt.Sprint("open: ", open), func(t *testing.T) {
			t.Parallel()
			own := &rig{T: t, run: r.run}
			want(t, "the NIC", own.sh(own.open(fixed(open)), "cat /sys/class/net/eth0/address; ip -4 -o address show eth0 | awk '{print $4}'"), mac+"\n"+address+"/24")
		})
	}
}

func TestAnExistingVNet(t *testing.T) {
	r, v := onStandIn(t, Options{}), operator()
	ask[any](t, http.MethodPost, "/cluster/sdn/zones", pve.Params{"type": "simple", "zone": "office", "ipam": "pve", "dhcp": "dnsmasq"})
	ask[any](t, http.MethodPost, "/cluster/sdn/vnets", pve.Params{"zone": "office", "vnet": "office", "alias": "the office"})
	ask[any](t, http.MethodPost, "/cluster/sdn/vnets/office/subnets", pve.Params{
		"type": "subnet", "subnet": "192.168.79.0/24", "gateway": "192.168.79.254", "snat": true, "dhcp-range": []string{"start-address=192.168.79.50,end-address=192.168.79.60"},
	})
	must(t, v.apply(t.Context()))
	from := machineOn(spec.Network{Name: "theirs", Open: true, Segment: &spec.Segment{Existing: true, Alias: "the office"}})
	s := r.open(from)
	defer func() {
		must(t, s.Close())
		for _, path := range []string{"vnets/office/subnets/office-192.168.79.0-24", "vnets/office", "zones/office"} {
			ask[any](t, http.MethodDelete, "/cluster/sdn/"+path, nil)
		}
		must(t, v.apply(background))
	}()
	r.until(func() bool { return r.sh(s, "curl -sf -m 5 allowed.test") == "hello from allowed.test" })
	want(t, "open on the host", r.knock(s, "192.168.79.254")+r.knock(s, v.Host), "")
	from.Profile = "N2"
	_, err := r.try(from)
	says(t, err, "cannot close the server's own VNet")
	_, err = r.try(machineOn(spec.Network{Name: "ours", Open: true, Subnet: netip.MustParsePrefix("192.168.79.128/25")}))
	says(t, err, "overlaps a network that the Proxmox instance")
}

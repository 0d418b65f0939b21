package daemon

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A probe waits in steps, not by the clock, so that a box which is starved of
// CPU waits for longer. They cover TCP's first retry.
const (
	callStep  = 20 * time.Millisecond
	callSteps = 100
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// An attempt is one way to one target.
type attempt struct {
	fd             int
	target         netip.AddrPort
	datagram, sent bool
	message, reply []byte
}

// advance reports whether there is nothing more to wait for.
func (a *attempt) advance(step int) (over bool) {
	if a.datagram && step%(callSteps/4) == 0 {
		if _, err := unix.Write(a.fd, a.message); err != nil {
			return true
		}
	} else if !a.datagram && !a.sent {
		state := []unix.PollFd{{Fd: int32(a.fd), Events: unix.POLLOUT}}
		_, _ = unix.Poll(state, 0)
		if a.sent = connected(a.fd); !a.sent || a.message == nil {
			return a.sent || state[0].Revents != 0
		}
		_, _ = unix.Write(a.fd, a.message)
	}
	reply := make([]byte, 1500)
	n, err := unix.Read(a.fd, reply)
	a.reply = reply[:max(n, 0)]
	return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR)
}

func pursue(attempts []*attempt) {
	waiting := slices.Clone(attempts)
	for step := 0; step < callSteps && len(waiting) > 0; step++ {
		waiting = slices.DeleteFunc(waiting, func(a *attempt) bool { return a.advance(step) })
		time.Sleep(callStep)
	}
}

// runCall tries targets by the routing table, and straight out of each interface:
//
//	call WORD CANARY... -- SERVICE...
//
// A canary is sent the word and its own address, by TCP and UDP. A service is
// sent nothing: it is told of if it accepts a connection. As the control, a
// canary of this program's own is called on loopback.
func runCall(args []string) error {
	split := slices.Index(args, "--")
	if split < 1 {
		return errors.New("call needs a word and targets")
	}
	word := args[0]
	canaries, errCanaries := parseTargets(args[1:split])
	services, errServices := parseTargets(args[split+1:])
	names, errNames := devices()
	port, err := startCanary(loopback, word, func(string, string) {})
	if err = errors.Join(err, errCanaries, errServices, errNames); err != nil {
		return err
	}
	own := netip.AddrPortFrom(loopback, port)
	var attempts []*attempt
	for i, target := range slices.Concat(services, canaries, []netip.AddrPort{own}) {
		ways, kinds, message := []string{""}, []int{unix.SOCK_STREAM}, []byte(nil)
		if !target.Addr().IsLoopback() {
			ways = append(ways, names...)
		}
		if i >= len(services) {
			kinds, message = append(kinds, unix.SOCK_DGRAM), []byte(word+" "+target.String())
		}
		for _, device := range ways {
			for _, kind := range kinds {
				fd, err := aim(kind, device, target)
				if err == nil {
					attempts = append(attempts, &attempt{fd: fd, target: target, datagram: kind == unix.SOCK_DGRAM, message: message})
				} else if device == "" && !errors.Is(err, unix.EAFNOSUPPORT) {
					return err
				}
			}
		}
	}
	pursue(attempts)
	for _, a := range attempts {
		if a.message == nil && a.sent {
			tell("open", a.target.String())
		} else if a.target == own && !a.datagram && len(a.reply) > 0 {
			tell("control")
		}
	}
	return nil
}

// runLookup sends a DNS query to the box's own name servers, and tells their
// replies. As the control, it sends it to a canary on loopback too.
//
//	lookup HEX
func runLookup(args []string) error {
	query, err := hex.DecodeString(strings.Join(args, ""))
	if err != nil {
		return err
	}
	var servers []netip.AddrPort
	text, _ := os.ReadFile("/etc/resolv.conf")
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == "nameserver" && len(servers) < 8 {
			if server, err := netip.ParseAddr(f[1]); err == nil {
				servers = append(servers, netip.AddrPortFrom(server, 53))
			}
		}
	}
	if servers == nil {
		servers = append(servers, netip.AddrPortFrom(loopback, 53))
	}
	port, err := startCanary(loopback, "", func(string, string) {})
	if err != nil {
		return err
	}
	own := netip.AddrPortFrom(loopback, port)
	var attempts []*attempt
	for _, server := range append(servers, own) {
		fd, err := aim(unix.SOCK_DGRAM, "", server)
		if err == nil {
			attempts = append(attempts, &attempt{fd: fd, target: server, datagram: true, message: query})
		} else if !errors.Is(err, unix.EAFNOSUPPORT) {
			return err
		}
	}
	pursue(attempts)
	for _, a := range attempts {
		if a.target != own {
			tell("server", a.target.Addr().String(), hex.EncodeToString(a.reply))
		} else if len(a.reply) > 0 {
			tell("control")
		}
	}
	return nil
}

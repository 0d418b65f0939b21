package probe

import (
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Call tries targets by the routing table, and straight out of each interface:
//
//	call WORD CANARY... -- SERVICE...
//
// A canary is sent the word and its own address, by TCP and UDP. A service is
// sent nothing, and is reported if it accepts a connection. As the control, Call
// also calls a canary of its own on loopback.
func Call(args []string) error {
	split := slices.Index(args, "--")
	if split < 1 {
		return errors.New("call needs a word and targets")
	}
	word := args[0]
	canaries, err := parseTargets(args[1:split])
	if err != nil {
		return err
	}
	services, err := parseTargets(args[split+1:])
	if err != nil {
		return err
	}
	interfaces, err := interfaceNames()
	if err != nil {
		return err
	}
	control, err := startControl(word)
	if err != nil {
		return err
	}

	c := caller{interfaces: interfaces}
	for _, service := range services {
		if err := c.begin(service, nil, unix.SOCK_STREAM); err != nil {
			return err
		}
	}
	for _, target := range append(canaries, control) {
		message := []byte(word + " " + target.String())
		if err := c.begin(target, message, unix.SOCK_STREAM, unix.SOCK_DGRAM); err != nil {
			return err
		}
	}
	runAttempts(c.attempts)
	for _, a := range c.attempts {
		if a.message == nil && a.connected {
			report("open", a.target.String())
		} else if a.target == control && !a.datagram && len(a.reply) > 0 {
			report("control")
		}
	}
	return nil
}

// A caller collects the attempts of one Call.
type caller struct {
	interfaces []string
	attempts   []*attempt
}

// begin adds an attempt for each path to the target and each kind of socket.
// It leaves out an interface that cannot be used, and an address family that the kernel lacks.
func (c *caller) begin(target netip.AddrPort, message []byte, kinds ...int) error {
	for _, device := range devicesFor(target, c.interfaces) {
		for _, kind := range kinds {
			a, err := beginAttempt(kind, device, target, message)
			if err == nil {
				c.attempts = append(c.attempts, a)
			} else if device == "" && !errors.Is(err, unix.EAFNOSUPPORT) {
				return err
			}
		}
	}
	return nil
}

package probe

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/socket"
)

// A target counts as closed once it has been silent for quietRounds in a row, each of which lasts roundTime.
const (
	roundTime   = 300 * time.Millisecond
	quietRounds = 2
)

// Policy finds out whether a pod's network policy is in force, before any workload runs:
//
//	probe TIME CANARY TARGET...
//
// It tries TCP connections, to the API server too, until CANARY stops accepting
// them or TIME is up, and then prints the addresses that still accept.
// A CANARY of "dns" runs the control instead, against the first name server.
func Policy(args []string) error {
	if len(args) < 2 {
		return errors.New("probe needs a time and a canary")
	}
	limit, err := time.ParseDuration(args[0])
	if err != nil {
		return err
	}
	deadline := time.Now().Add(limit)
	if args[1] == "dns" {
		return awaitNameServer(deadline)
	}
	targets, err := parseTargets(args[1:])
	if err != nil {
		return err
	}
	if api, err := netip.ParseAddr(os.Getenv("KUBERNETES_SERVICE_HOST")); err == nil {
		port, _ := strconv.ParseUint(os.Getenv("KUBERNETES_SERVICE_PORT"), 10, 16)
		targets = append(targets, netip.AddrPortFrom(api, uint16(port)))
	}
	canary := targets[0].String()
	quiet := 0
	for {
		open, err := accepting(targets)
		if err != nil {
			return err
		}
		switch {
		case !slices.Contains(open, canary):
			quiet++
			if quiet == quietRounds {
				return printOpen(open)
			}
		case time.Now().Before(deadline):
			quiet = 0
			time.Sleep(50 * time.Millisecond)
		default:
			return printOpen(open)
		}
	}
}

// awaitNameServer is the control of Policy: it waits for the first name server to accept a connection.
func awaitNameServer(deadline time.Time) error {
	text, _ := os.ReadFile("/etc/resolv.conf")
	_, rest, _ := strings.Cut("\n"+string(text), "\nnameserver ")
	first, _, _ := strings.Cut(rest, "\n")
	server, err := netip.ParseAddr(strings.TrimSpace(first))
	if err != nil {
		return errors.New("the pod has no name server")
	}
	for time.Now().Before(deadline) {
		open, err := accepting([]netip.AddrPort{netip.AddrPortFrom(server, dnsPort)})
		if err != nil {
			return err
		}
		if len(open) > 0 {
			return printOpen(open)
		}
		time.Sleep(20 * time.Millisecond)
	}
	return printOpen(nil)
}

// accepting tries every target at once, and returns those that accept. It returns early if the first one accepts.
func accepting(targets []netip.AddrPort) (open []string, err error) {
	var sockets []int
	for _, target := range targets {
		fd, err := socket.BeginTCP(target)
		if err != nil {
			return nil, err
		}
		defer unix.Close(fd)
		sockets = append(sockets, fd)
	}
	// The wait is counted in steps, not by the clock, so that a pod which is starved of CPU waits for longer.
	const step = 10 * time.Millisecond
	for range roundTime / step {
		time.Sleep(step)
		if socket.Connected(sockets[0]) {
			break
		}
	}
	for i, fd := range sockets {
		if socket.Connected(fd) {
			open = append(open, targets[i].String())
		}
	}
	return open, nil
}

package daemon

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A target is closed once it has been silent for quietRounds in a row.
	roundTime   = 300 * time.Millisecond
	quietRounds = 2
)

// runProbe finds out whether a network policy is in force, before any workload runs:
//
//	probe TIME CANARY TARGET...
//
// It tries TCP connections, to the API server too, until CANARY stops accepting
// them or TIME is up, and then prints those that still do.
// A CANARY of "dns" is the first name server.
func runProbe(args []string) error {
	if len(args) < 2 {
		return errors.New("probe needs a time and a canary")
	}
	limit, err := time.ParseDuration(args[0])
	if err != nil {
		return err
	} else if args[1] == "dns" {
		return probeNameServer(time.Now().Add(limit))
	}
	targets, err := parseTargets(args[1:])
	if err != nil {
		return err
	}
	if api, err := netip.ParseAddr(os.Getenv("KUBERNETES_SERVICE_HOST")); err == nil {
		port, _ := strconv.ParseUint(os.Getenv("KUBERNETES_SERVICE_PORT"), 10, 16)
		targets = append(targets, netip.AddrPortFrom(api, uint16(port)))
	}
	var open []string
	for quiet, deadline := 0, time.Now().Add(limit); quiet < quietRounds; quiet++ {
		if open, err = accepting(targets); err != nil {
			return err
		} else if slices.Contains(open, targets[0].String()) && time.Now().Before(deadline) {
			quiet = -1
			time.Sleep(50 * time.Millisecond)
		} else if slices.Contains(open, targets[0].String()) {
			break
		}
	}
	return printOpen(open)
}

// probeNameServer is the control: it waits for the canary to accept a connection.
func probeNameServer(deadline time.Time) error {
	text, _ := os.ReadFile("/etc/resolv.conf")
	_, rest, _ := strings.Cut("\n"+string(text), "\nnameserver ")
	first, _, _ := strings.Cut(rest, "\n")
	server, err := netip.ParseAddr(strings.TrimSpace(first))
	if err != nil {
		return errors.New("the pod has no name server")
	}
	var open []string
	for ; err == nil && open == nil && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		open, err = accepting([]netip.AddrPort{netip.AddrPortFrom(server, 53)})
	}
	if err == nil {
		err = printOpen(open)
	}
	return err
}

// accepting tries every target at once. It returns early if the first accepts.
func accepting(targets []netip.AddrPort) (open []string, err error) {
	var sockets []int
	for _, target := range targets {
		fd, err := dial(target)
		if err != nil {
			return nil, err
		}
		defer unix.Close(fd)
		sockets = append(sockets, fd)
	}
	// Counted in steps, not by the clock, so that a pod which is starved of CPU waits for longer.
	const step = 10 * time.Millisecond
	for range roundTime / step {
		time.Sleep(step)
		if connected(sockets[0]) {
			break
		}
	}
	for i, fd := range sockets {
		if connected(fd) {
			open = append(open, targets[i].String())
		}
	}
	return open, nil
}

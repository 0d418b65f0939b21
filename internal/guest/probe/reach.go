//go:build linux || windows

package probe

import (
	"net/netip"
	"os"
	"strings"
	"time"
)

const reachTimeout = time.Second

// Reach prints the targets that accept a TCP connection, whether by the
// routing table or straight out of any one interface:
//
//	reach ADDRESS:PORT...
func Reach(args []string) error {
	targets, err := parseTargets(args)
	if err != nil {
		return err
	}
	accepted, err := reachable(targets)
	if err != nil {
		return err
	}
	var open []string
	for i, text := range args {
		if accepted[i] {
			open = append(open, text)
		}
	}
	return printOpen(open)
}

func parseTargets(texts []string) (targets []netip.AddrPort, err error) {
	for _, text := range texts {
		target, err := netip.ParseAddrPort(text)
		if err != nil {
			return nil, err
		}
		targets = append(targets, target)
	}
	return targets, nil
}

func printOpen(open []string) error {
	_, err := os.Stdout.WriteString("open " + strings.Join(open, " ") + "\n")
	return err
}

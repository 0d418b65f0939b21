//go:build linux || windows

// Command paddock-guest is Paddock's helper inside a box. The host starts it;
// people have no reason to.
//
// It is a static program that needs nothing from the image. Each subcommand is
// a function in one of the packages below internal/guest.
package main

import (
	"errors"
	"os"

	"paddock/internal/guest/daemon"
	"paddock/internal/guest/probe"
	"paddock/internal/guest/relay"
	"paddock/internal/guest/self"
	"paddock/internal/guest/transfer"
)

// A subcommand takes the arguments that follow its name.
type subcommand func(args []string) error

// portableSubcommands exist on both Linux and Windows.
var portableSubcommands = map[string]subcommand{
	"serve": daemon.Serve,

	"daemon":  relay.StartDaemon,
	"relay":   relay.Relay,
	"armored": relay.Armored,

	"pack":    transfer.Pack,
	"unpack":  transfer.Unpack,
	"connect": transfer.Connect,
	"knock":   transfer.Knock,

	"reach": probe.Reach,
}

func main() {
	self.Prepare()
	err := run(arguments())
	if err == nil {
		return
	}
	_, _ = os.Stderr.WriteString(err.Error() + "\n")
	if errors.Is(err, relay.ErrNoInput) {
		os.Exit(relay.ExitNoInput)
	}
	os.Exit(1)
}

func run(args []string) error {
	if len(args) > 0 {
		if command, ok := portableSubcommands[args[0]]; ok {
			return command(args[1:])
		}
		if command, ok := systemSubcommands[args[0]]; ok {
			return command(args[1:])
		}
	}
	return errors.New("this program is started by Paddock, not by hand")
}

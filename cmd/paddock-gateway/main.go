//go:build linux

// Command paddock-gateway is the way out of sandboxes' networks, on a Docker
// engine, in a pod or in a VM. Paddock starts it; people have no reason to.
package main

import (
	"fmt"
	"os"
	"strings"

	"paddock/internal/gateway/bridge"
	"paddock/internal/gateway/control"
)

func main() {
	var err error
	switch strings.Join(os.Args[1:], " ") {
	case "pod":
		err = control.Serve(control.PodSocket)
	case "attach":
		err = control.Attach(control.PodSocket)
	case "launch":
		err = control.Launch()
	case "machine":
		err = control.Serve(control.MachineSocket)
	case "ask":
		err = control.Attach(control.MachineSocket)
	default:
		err = bridge.Serve(os.Stdin, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

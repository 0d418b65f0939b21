//go:build linux

// Command paddock-gateway is the way out of sandboxes' networks, on a Docker
// engine, in a pod or in a VM. Paddock starts it; people have no reason to.
package main

import (
	"fmt"
	"os"
	"strings"

	"paddock/internal/gatehouse"
	"paddock/internal/gatepod"
)

func main() {
	var err error
	switch strings.Join(os.Args[1:], " ") {
	case "pod":
		err = gatepod.Serve(gatepod.PodSocket)
	case "attach":
		err = gatepod.Attach(gatepod.PodSocket)
	case "launch":
		err = gatepod.Launch()
	case "machine":
		err = gatepod.Serve(gatepod.MachineSocket)
	case "ask":
		err = gatepod.Attach(gatepod.MachineSocket)
	default:
		err = gatehouse.Serve(os.Stdin, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

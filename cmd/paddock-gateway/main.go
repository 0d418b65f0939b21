//go:build linux

// Command paddock-gateway is the way out of sandboxes' networks, on a Docker
// engine or in a pod. Paddock starts it; people have no reason to.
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
		err = gatepod.Serve()
	case "attach":
		err = gatepod.Attach()
	default:
		err = gatehouse.Serve(os.Stdin, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

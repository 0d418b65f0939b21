//go:build linux

// Command paddock-gateway closes a run's networks on a Docker engine, and is
// their way out. Paddock starts it in a container; people have no reason to.
package main

import (
	"fmt"
	"os"

	"paddock/internal/gatehouse"
)

func main() {
	if err := gatehouse.Serve(os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

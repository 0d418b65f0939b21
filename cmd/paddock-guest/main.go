//go:build linux || windows

// Command paddock-guest is Paddock's helper inside a box. The host starts it;
// people have no reason to.
package main

import (
	"os"

	"paddock/internal/guest/daemon"
)

func main() { os.Exit(daemon.Main()) }

//go:build linux

package main

import (
	"log"
	"os"
	"path/filepath"
)

func Example() {
	scratch, err := os.MkdirTemp("", "paddock-example-")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(scratch)
	_ = os.Setenv("PADDOCK_CACHE_DIR", filepath.Join(scratch, "cache"))
	_ = os.Setenv("PADDOCK_STATE_DIR", filepath.Join(scratch, "state"))
	main()
	// Output:
	// apple
	// pear
}

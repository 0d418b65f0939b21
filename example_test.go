//go:build linux

package paddock_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"paddock"
	"paddock/backend"
	"paddock/backend/embedded"
	"paddock/spec"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	scratch, err := os.MkdirTemp("", "paddock-example-")
	check(err)
	defer os.RemoveAll(scratch)

	gvisor := embedded.New(embedded.Options{CacheDir: scratch})
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{gvisor}, StateDir: scratch})
	check(err)
	defer run.Close()

	ctx := context.Background()
	sandbox, err := run.Open(ctx, spec.ForImage("localhost/paddock-host"), paddock.OpenOptions{Backend: "embedded"})
	check(err)
	box := sandbox.Default()
	check(box.WriteFile(ctx, "/tmp/words", strings.NewReader("pear\napple\n"), paddock.WriteOptions{}))
	result, err := box.Exec(ctx, paddock.Command{Args: []string{"sort", "/tmp/words"}})
	check(err)
	fmt.Print(result.Stdout.Text())
	// Output:
	// apple
	// pear
}

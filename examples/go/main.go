// Command go sorts a file in a sandbox: make assets && go run ./examples/go
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/backend/embedded"
	"paddock/spec"
)

func main() {
	if err := sortWords(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func sortWords(ctx context.Context) (err error) {
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{embedded.New(embedded.Options{})}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, run.Close()) }()

	sandbox, err := run.Open(ctx, spec.ForImage("localhost/paddock-host"), paddock.OpenOptions{Backend: "embedded", Profile: "H1.N2"})
	if err != nil {
		return err
	}
	box := sandbox.Default()
	if err := box.WriteFile(ctx, "/tmp/words", strings.NewReader("pear\napple\n"), paddock.WriteOptions{}); err != nil {
		return err
	}
	result, err := box.Exec(ctx, paddock.Command{Args: []string{"sort", "/tmp/words"}, Timeout: 30 * time.Second})
	if err != nil {
		return err
	}
	fmt.Print(result.Stdout.Text())
	return nil
}

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
)

func (a *app) serve() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Short: "Serve the HTTP API on a Unix socket", Args: cobra.NoArgs,
		Long: `Serve the HTTP API on a Unix socket that only you can open.

It prints one line of JSON with the socket's path when it is ready, and
describes itself at /v1/openapi.yaml. SIGINT or SIGTERM removes its sandboxes.`,
		Example: "  paddock serve --socket api.sock",
	}
	socket := cmd.Flags().String("socket", "", "also listen at this `path`")
	attached := cmd.Flags().Bool("attached", false, "when the parent or standard input ends, remove the sandboxes that are not kept")
	cmd.Flags().BoolVar(&a.options.PinBuilds, "pin-builds", false, "keep the first image of each build although its files change")
	operator := addOperatorFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.runServer(cmd.Context(), *socket, *attached, operator)
	}
	return cmd
}

// runServer serves a new run until ctx ends, or until the run has been released and keeps no sandbox.
func (a *app) runServer(ctx context.Context, socket string, attached bool, operator *operatorFlags) (err error) {
	parent := os.Getppid()
	if err := operator.configure(&a.options); err != nil {
		return err
	}
	o, err := newOwner(ctx, a.options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, o.Close()) }()
	if socket != "" {
		if o.hello.Socket, err = filepath.Abs(socket); err != nil {
			return err
		}
		if err := o.Listen(ctx, o.hello.Socket); err != nil {
			return err
		}
	}
	address, stopMetrics, err := operator.serveMetrics(ctx, o.run.Metrics())
	if err != nil {
		return err
	}
	defer stopMetrics()
	o.hello.Metrics = address
	if err := json.NewEncoder(os.Stdout).Encode(o.hello); err != nil {
		return err
	}
	if attached {
		go func() {
			awaitOrphaned(parent)
			stopMetrics() // the next evaluation needs the address, though this server may hold sandboxes
			if err := o.Release(); err != nil {
				say("%v", err)
			}
		}()
	}
	select {
	case <-ctx.Done():
	case <-o.Idle():
	}
	return nil
}

// awaitOrphaned waits until standard input ends or the parent exits. Standard input
// alone is not enough, because a fork of the parent would keep it open.
func awaitOrphaned(parent int) {
	closed := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(closed)
	}()
	for os.Getppid() == parent {
		select {
		case <-closed:
			return
		case <-time.After(time.Second):
		}
	}
}

package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/frontend/server"
	"paddock/internal/run/state"
)

// An owner is a run in this process, served on its socket.
type owner struct {
	*server.Server
	run   *paddock.Run
	hello api.Hello
	// finishCleanup ends the removal of what dead runs left.
	finishCleanup func()
}

// own begins the run of a command that needs one sandbox.
func (a *app) own(ctx context.Context) (*owner, error) {
	options := a.options
	options.OneShot = true
	return newOwner(ctx, options)
}

// newOwner begins a run. It also clears away, in the background, what dead runs left.
func newOwner(ctx context.Context, options paddock.Options) (*owner, error) {
	dir, err := state.Dir()
	if err != nil {
		return nil, err
	}
	options.Version = version
	run, err := paddock.NewRun(options)
	if err != nil {
		return nil, err
	}
	o := &owner{Server: server.New(run), run: run, hello: api.Hello{Version: version, Run: run.ID(), Socket: state.Socket(dir, run.ID())}}
	if err := o.Listen(ctx, o.hello.Socket); err != nil {
		return nil, errors.Join(err, o.Server.Close())
	}
	o.finishCleanup = startCleanup(ctx, options)
	return o, nil
}

// cleanupTime is how long after its start a background cleanup may delay the program's exit.
const cleanupTime = 5 * time.Second

// startCleanup removes what dead runs left. The function that it returns waits for that, but not
// beyond cleanupTime. What is not removed by then stays on record for the next cleanup.
func startCleanup(ctx context.Context, options paddock.Options) (finish func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = paddock.Cleanup(ctx, options) // "paddock cleanup" reports what is left
	}()
	deadline := time.Now().Add(cleanupTime)
	return func() {
		defer cancel()
		select {
		case <-done:
		case <-ctx.Done():
		case <-time.After(time.Until(deadline)):
		}
	}
}

func (o *owner) Close() error {
	defer o.finishCleanup()
	return o.Server.Close()
}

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
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx, parent := cmd.Context(), os.Getppid()
		if err := operator.configure(&a.options); err != nil {
			return err
		}
		o, err := newOwner(ctx, a.options)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, o.Close()) }()
		if *socket != "" {
			if o.hello.Socket, err = filepath.Abs(*socket); err != nil {
				return err
			}
			if err := o.Listen(ctx, o.hello.Socket); err != nil {
				return err
			}
		}
		var stopMetrics func()
		if o.hello.Metrics, stopMetrics, err = operator.serveMetrics(ctx, o.run.Metrics()); err != nil {
			return err
		}
		defer stopMetrics()
		if err := json.NewEncoder(os.Stdout).Encode(o.hello); err != nil {
			return err
		}
		if *attached {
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
	return cmd
}

// awaitOrphaned also watches the parent's id, because a fork of the parent
// would keep standard input open.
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

// startHolder starts a server that can outlive this process. Until release is
// called it removes, should we die, whatever has not been kept.
func startHolder() (client *api.Client, release func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(self, "serve", "--attached")   //nolint:noctx // it outlives every context
	cmd.Env = append(os.Environ(), "PADDOCK_METRICS=") // the address is an evaluation's
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	line, _ := bufio.NewReader(output).ReadBytes('\n')
	var hello api.Hello
	if json.Unmarshal(line, &hello) != nil {
		lifeline.Close()
		_ = cmd.Wait()
		return nil, nil, fmt.Errorf("the server did not start: %s", strings.TrimPrefix(strings.TrimSpace(string(line)), "paddock: "))
	}
	return api.NewClient(hello.Socket), func() { lifeline.Close() }, nil
}

package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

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
	hello := api.Hello{Version: version, Run: run.ID(), Socket: state.Socket(dir, run.ID())}
	o := &owner{Server: server.New(run), run: run, hello: hello}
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

// startHolder starts a server that can outlive this process. When release is called or this
// process dies, the server removes the sandboxes that are not kept, and stays for those that are.
func startHolder() (client *api.Client, release func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(self, "serve", "--attached")   //nolint:noctx // it outlives every context
	cmd.Env = append(os.Environ(), "PADDOCK_METRICS=") // that address is for an evaluation's server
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

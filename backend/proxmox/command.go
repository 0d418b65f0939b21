package proxmox

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/guest/channel"
	"paddock/internal/guest/wire"
	"paddock/internal/util/retry"
)

const (
	// settleTime is how long a main command must last for the box to count as started.
	settleTime = 2 * time.Second
	// mainPollPause comes between two polls of a main command, and bounds the cost of one that keeps printing.
	mainPollPause = 500 * time.Millisecond
	// mainPollWait is how long the guest may hold such a poll.
	mainPollWait = 20 * time.Second
)

// The exit codes of a main command that has none of its own.
const (
	exitCannotStart = 126
	// exitKilled is for a command that was lost with its guest, as in a reboot.
	exitKilled = 137
)

// A mainCommand follows a box's main command, through a guest of its own. One goroutine at a time uses it.
type mainCommand struct {
	box   *box
	guest *channel.Guest
	id    uint64
	// offsets say how much of the standard output and error has been read.
	offsets [2]int64
	// restoresSeen is the box's count of restores at the last poll.
	restoresSeen int64
}

// startMainCommand runs the service's command, if it has one. As in a container, the box ends with it.
func (b *box) startMainCommand(ctx context.Context) error {
	args := container.MainCommand(b.spec, nil, nil)
	if args == nil {
		return nil
	}
	guest, err := b.startGuest(ctx, b.user)
	if err != nil {
		return err
	}
	c := &mainCommand{box: b, guest: guest, id: guest.NewID()}
	done, err := c.call(ctx, c.startRequest(args))
	started := time.Now()
	for err == nil && !done && time.Since(started) < settleTime {
		done, err = c.poll(ctx, settleTime-time.Since(started))
	}
	if err != nil {
		return err
	}
	b.sandbox.workers.Go(func() { c.stopVMOnExit(b.sandbox.lifetime, done) })
	return nil
}

func (c *mainCommand) startRequest(args []string) *wire.Request {
	b := c.box
	config := b.Config()
	command := wire.Command{Args: args, Env: config.Env, Dir: config.WorkDir, Mark: math.MaxUint32}
	hasHome := slices.ContainsFunc(command.Env, func(v string) bool { return strings.HasPrefix(v, "HOME=") })
	if !hasHome && !b.windows {
		command.Env = append(command.Env, "HOME="+c.guest.User.Home)
	}
	if b.spec.Terminal && !b.windows {
		command.Rows, command.Cols = 24, 80
	}
	keepsInputOpen := b.spec.OpenStdin || b.spec.Terminal
	return &wire.Request{Op: wire.OpStart, ID: c.id, EOF: !keepsInputOpen, Wait: settleTime, Command: command}
}

// stopVMOnExit polls the command until it is done, which it may be already, and then stops the VM.
func (c *mainCommand) stopVMOnExit(ctx context.Context, done bool) {
	for !done {
		if retry.Sleep(ctx, mainPollPause) != nil {
			return
		}
		done, _ = c.poll(ctx, mainPollWait) // the box's Wait reports a server that is unreachable
	}
	_ = c.box.server.stopVM(ctx, c.box.id) // the sandbox's removal tries again
}

func (c *mainCommand) poll(ctx context.Context, wait time.Duration) (done bool, err error) {
	if restores := c.box.restores.Load(); restores != c.restoresSeen {
		// A restore has taken the guest back to before the output that has been read.
		c.restoresSeen = restores
		c.offsets = [2]int64{}
	}
	return c.call(ctx, &wire.Request{Op: wire.OpPoll, ID: c.id, Offsets: c.offsets, Wait: wait})
}

// call sends a request about the command, and gives the box the output and the exit that the reply has.
func (c *mainCommand) call(ctx context.Context, request *wire.Request) (done bool, err error) {
	reply, err := c.guest.Call(ctx, request)
	switch {
	case errors.Is(err, channel.ErrLost):
		reply = &wire.Reply{Done: true, Code: exitKilled}
	case err != nil:
		return false, err
	case reply.Errno != "":
		reply = &wire.Reply{Done: true, Code: exitCannotStart, Output: [2][]byte{1: []byte(reply.Message)}}
	}
	for stream, data := range reply.Output {
		c.offsets[stream] = reply.Offsets[stream] + int64(len(data))
		c.box.appendLog(data)
	}
	if reply.Done {
		c.box.mainExit = backend.Exit{Code: int(reply.Code)}
		close(c.box.mainEnded)
	}
	return reply.Done, nil
}

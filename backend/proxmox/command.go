package proxmox

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
	"paddock/internal/backendkit/container"
	"paddock/internal/guest/channel"
	"paddock/internal/guest/wire"
)

const (
	// settleTime is how long a main command must last for the box to count as started.
	settleTime = 2 * time.Second
	// killed is the exit code of a command that went with its guest, as in a reboot.
	killed = 137
)

// A follower keeps up with a box's main command, through a guest of its own.
type follower struct {
	*box
	guest    *channel.Guest
	id       uint64
	offsets  [2]int64
	restored int
}

// startMain runs the service's command. As in a container, the box ends with it.
func (b *box) startMain(ctx context.Context) error {
	args, config := container.MainCommand(b.box, nil, nil), b.Config()
	if args == nil {
		return nil
	}
	g, err := b.startGuest(ctx, b.user)
	if err != nil {
		return err
	}
	if !b.windows && !slices.ContainsFunc(config.Env, func(v string) bool { return strings.HasPrefix(v, "HOME=") }) {
		config.Env = append(config.Env, "HOME="+g.User.Home)
	}
	f := &follower{box: b, guest: g, id: g.NewID()}
	start := &wire.Request{Op: wire.OpStart, ID: f.id, EOF: !b.box.OpenStdin && !b.box.Terminal, Wait: settleTime, Command: wire.Command{
		Args: args, Env: config.Env, Dir: config.WorkDir, Mark: math.MaxUint32,
	}}
	if b.box.Terminal && !b.windows {
		start.Command.Rows, start.Command.Cols = 24, 80
	}
	done, err := f.ask(ctx, start)
	for begun := time.Now(); err == nil && !done && time.Since(begun) < settleTime; {
		done, err = f.poll(ctx, settleTime-time.Since(begun))
	}
	if err == nil {
		b.sandbox.workers.Go(func() { f.follow(b.sandbox.life, done) })
	}
	return err
}

func (f *follower) follow(ctx context.Context, done bool) {
	// A server that is away is for the watch to report. The pause bounds the cost of a command that keeps printing.
	for !done && pve.Sleep(ctx, 500*time.Millisecond) {
		done, _ = f.poll(ctx, 20*time.Second)
	}
	if done {
		_ = f.server.stop(ctx, f.machine.id) // the sandbox's removal tries again
	}
}

func (f *follower) poll(ctx context.Context, wait time.Duration) (done bool, err error) {
	f.mu.Lock()
	if f.restored != f.restores {
		// The guest has gone back to before the output that we have seen.
		f.restored, f.offsets = f.restores, [2]int64{}
	}
	f.mu.Unlock()
	return f.ask(ctx, &wire.Request{Op: wire.OpPoll, ID: f.id, Offsets: f.offsets, Wait: wait})
}

func (f *follower) ask(ctx context.Context, r *wire.Request) (done bool, err error) {
	reply, err := f.guest.Call(ctx, r)
	switch {
	case errors.Is(err, channel.ErrLost):
		reply = &wire.Reply{Done: true, Code: killed}
	case err != nil:
		return false, err
	case reply.Errno != "":
		reply = &wire.Reply{Done: true, Code: 126, Output: [2][]byte{1: []byte(reply.Message)}}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, data := range reply.Output {
		f.offsets[i] = reply.Offsets[i] + int64(len(data))
		_, _ = f.log.Write(data)
	}
	if reply.Done {
		f.exit = backend.Exit{Code: int(reply.Code)}
		close(f.ended)
	}
	return reply.Done, nil
}

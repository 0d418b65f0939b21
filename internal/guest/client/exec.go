package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"

	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
)

const (
	// maxArguments is the most bytes of arguments and variables that Linux accepts, whatever the stack limit.
	maxArguments = 6 << 20
	// guestMemory is about the most memory that a busy guest uses.
	guestMemory = 16 << 20
)

// A sizedReader holds its data in memory, so reading it never blocks.
type sizedReader interface{ Len() int }

// Exec runs a command that has passed Check, at most once.
func (c *Client) Exec(ctx context.Context, cmd Command) (*Result, error) {
	if c.canTakeShortcut(&cmd) {
		return c.execWithShortcut(ctx, cmd)
	}
	// Input that is in memory travels with the command, in one round trip.
	var input []byte
	if sized, ok := cmd.Stdin.(sizedReader); ok && sized.Len() <= c.chunkSize() {
		var err error
		input, err = io.ReadAll(cmd.Stdin)
		if err != nil {
			return nil, fmt.Errorf("reading the command's input: %w", err)
		}
		cmd.Stdin = nil
	}
	done, err := c.host.PaceCommand(ctx)
	if err != nil {
		return nil, err
	}
	defer done()

	var result *Result
	err = retryIfUndelivered(func() (err error) {
		result, err = c.exec(ctx, &cmd, input)
		return err
	})
	return result, err
}

func (c *Client) exec(ctx context.Context, cmd *Command, input []byte) (*Result, error) {
	s, err := c.sessionFor(ctx, cmd.User)
	if errors.Is(err, fault.ErrUnknownUser) {
		// The agent may have deleted the user, so this is a result, as under Docker.
		return cmd.Fail(ExitNotStarted, err.Error())
	}
	if err != nil {
		return nil, err
	}
	e := &execution{client: c, command: cmd, session: s, collected: newCollector(cmd)}
	start := &wire.Request{Op: wire.OpStart, Wait: pollTime, Data: input, EOF: cmd.Stdin == nil}
	start.Command = wire.Command{
		Args:    cmd.Args,
		Env:     c.environment(cmd, s.home),
		Dir:     c.Resolve(cmd.Dir),
		Self:    cmd.Builtin,
		Timeout: cmd.Timeout,
		Mark:    c.marks.Add(1),
		OOMBias: c.oomBias(),
	}
	if !cmd.streams() {
		e.batch = c.outputBatch()
		start.Command.Batch = e.batch
	}
	if e.guestKeepsTail() {
		start.Command.Keep = int64(e.collected.limit)
	}
	if size := cmd.Terminal; size != nil {
		start.Command.Rows = max(size.Rows, 1)
		start.Command.Cols = max(size.Cols, 1)
	}
	if argumentSize(&start.Command) > maxArguments {
		return cmd.Fail(ExitNotStarted, syscall.E2BIG.Error())
	}
	return e.run(ctx, start)
}

// argumentSize is about what the kernel counts against maxArguments.
func argumentSize(cmd *wire.Command) int {
	const pointerSize = 8
	size := len(cmd.Dir)
	for _, s := range slices.Concat(cmd.Args, cmd.Env) {
		size += len(s) + pointerSize
	}
	return size
}

// oomBias is what makes the kernel kill a command, and not the guest, at the box's stated
// memory limit. Its unit is that of oom_score_adj: a thousandth of the limit.
func (c *Client) oomBias() int64 {
	limit := c.spec.Limits.Memory
	if limit <= 0 {
		return 0
	}
	return guestMemory * 1000 / limit
}

// outputBatch is how much of a command's output the guest gathers before it passes that on, for
// the host to keep the tail. If it is zero the guest keeps the tail, which is faster, but spends
// the box's memory. That is so where no limit is stated, or where each request is slow.
func (c *Client) outputBatch() int64 {
	limit := c.spec.Limits.Memory
	if _, polled := c.box.(optional.Poller); polled || limit <= 0 {
		return 0
	}
	return min(max(limit/1024, wire.MinBatch), wire.MaxBatch)
}

// environment returns a command's variables, as sorted NAME=value pairs.
func (c *Client) environment(cmd *Command, home string) []string {
	env := map[string]string{}
	// On Windows the guest adds the system's own variables, which programs there cannot do without.
	if !c.config.Windows {
		env["HOME"] = home
	}
	if cmd.Terminal != nil {
		env["TERM"] = "xterm"
	}
	for _, pair := range c.config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			env[name] = value
		}
	}
	maps.Copy(env, cmd.Env)

	pairs := make([]string, 0, len(env))
	for name, value := range env {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

package paddock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
)

// DefaultOutputLimit is how much of each stream a Result keeps unless told otherwise.
const DefaultOutputLimit = 10 << 20

// A Command is a program to run in a box.
type Command struct {
	// Args holds the program and its arguments. No shell is involved.
	Args []string
	// Env is added to the box's environment.
	Env map[string]string
	// Dir defaults to, and may be relative to, the box's working directory.
	Dir string
	// User is "user" or "user:group", by name or number, and defaults to the box's.
	User string
	// Stdin is read until it ends or the command does. A Read that blocks may
	// outlast Exec.
	Stdin io.Reader
	// Timeout, if not zero, bounds the command's running time.
	Timeout time.Duration
	// OutputLimit is how many bytes to keep from the end of each stream.
	OutputLimit int

	// Stdout and Stderr, if either is set, receive all output as it comes, and
	// the Result holds none. A slow writer slows the command.
	Stdout, Stderr io.Writer
	// Terminal, if set, gives the command a terminal of that size, whose output
	// counts as Stdout. Resize changes its size.
	Terminal *TerminalSize
	Resize   <-chan TerminalSize
	// Signals, by Linux's numbers, are sent to the command's process group.
	Signals <-chan syscall.Signal

	// Trusted says that the model had no say in the command, so the tooling level does not limit it.
	Trusted bool
	// Scoring marks a call by the evaluation that judges the agent's work. If the box has ended from
	// within, it is started again on its files, without its main command, for such calls alone. What the
	// agent did to the box gives a Result and no error: code 126 if the command could not start, and
	// 137 if the box or its guest died under it. A box whose files ended with it stays unavailable.
	Scoring bool

	self      bool // Args is for the guest program
	copies    bool // it has no timeout, but has to keep moving
	announced bool // the audit log has it as a transfer or a connection
}

// A TerminalSize counts characters.
type TerminalSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// A Result is what became of a command.
type Result struct {
	// ExitCode is 128+n after signal n. As in a shell, it is 127 for a program
	// that does not exist and 126 for one that could not be started.
	ExitCode       int
	Stdout, Stderr Output
}

// Exec runs c at most once. It returns when c has exited and its output is closed,
// or two seconds after the exit. What c leaves in the background lives on.
//
// A timeout or a cancelled ctx ends everything that c started before Exec returns,
// other than daemons: processes that have left its session and do not hold its output.
// A program that the user may not run is a *fs.PathError.
func (b *Box) Exec(ctx context.Context, c Command) (*Result, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	return b.audited(&c, b.permit(&c), func() (*Result, error) {
		if c.Scoring {
			return b.execForScoring(ctx, c)
		}
		defer b.agentActed.Store(true)
		return b.execAfresh(ctx, c)
	})
}

func (b *Box) execAfresh(ctx context.Context, c Command) (result *Result, err error) {
	// Input that is at hand travels with the command, in one round trip.
	var input []byte
	if sized, ok := c.Stdin.(interface{ Len() int }); ok && sized.Len() <= b.chunkSize() {
		if input, err = io.ReadAll(c.Stdin); err != nil {
			return nil, fmt.Errorf("reading the command's input: %w", err)
		}
		c.Stdin = nil
	}
	if !b.traits.Remote {
		done, err := b.sandbox.run.gate.Command(ctx)
		if err != nil {
			return nil, err
		}
		defer done()
	}
	err = afresh(func() (err error) {
		result, err = b.exec(ctx, c, input)
		return err
	})
	return result, err
}

func (b *Box) exec(ctx context.Context, c Command, input []byte) (*Result, error) {
	e := b.newExecution(&c)
	var err error
	if e.guest, err = b.guestFor(ctx, c.User); errors.Is(err, ErrUnknownUser) {
		// The agent may have deleted the user, so this is a result, as under Docker.
		return e.failed(126, err.Error())
	} else if err != nil {
		return nil, err
	}
	start := &wire.Request{Op: wire.OpStart, Wait: pollTime, Data: input, EOF: c.Stdin == nil, Command: wire.Command{
		Args: c.Args, Env: b.environment(&c, e.guest.home), Dir: b.resolve(c.Dir), Self: c.self,
		Timeout: c.Timeout, Mark: b.marks.Add(1), OOMBias: b.oomBias(),
	}}
	if !e.streams {
		e.batch = b.outputBatch()
		start.Command.Batch = e.batch
	}
	if !e.streams && e.batch == 0 {
		start.Command.Keep = int64(e.limit)
	}
	if t := c.Terminal; t != nil {
		start.Command.Rows, start.Command.Cols = max(t.Rows, 1), max(t.Cols, 1)
	}
	size := len(start.Command.Dir)
	for _, s := range slices.Concat(c.Args, start.Command.Env) {
		size += len(s) + 8
	}
	if size > maxArguments {
		return e.failed(126, syscall.E2BIG.Error())
	}
	return e.run(ctx, start)
}

// guestMemory is about the most memory that a busy guest uses.
const guestMemory = 16 << 20

// oomBias is what makes the kernel kill a command, and not the guest, at the box's stated
// memory limit. Its unit is that of oom_score_adj: a thousandth of the limit.
func (b *Box) oomBias() int64 {
	if b.limits.Memory <= 0 {
		return 0
	}
	return guestMemory * 1000 / b.limits.Memory
}

// outputBatch is how much of a command's output the guest gathers before it passes that on, for
// the host to keep the tail. If it is zero the guest keeps the tail, which is faster, but spends
// the box's memory. That is so where no limit is stated, or where each request is slow.
func (b *Box) outputBatch() int64 {
	if _, polled := b.held.(optional.Poller); polled || b.limits.Memory <= 0 {
		return 0
	}
	return min(max(b.limits.Memory/1024, wire.MinBatch), wire.MaxBatch)
}

// maxArguments is the most that Linux accepts, whatever the stack limit.
const maxArguments = 6 << 20

func (c *Command) check() error {
	if len(c.Args) == 0 {
		return invalid("the command is empty")
	}
	if c.Timeout < 0 || c.OutputLimit < 0 {
		return invalid("the timeout and the output limit cannot be negative")
	}
	for name, value := range c.Env {
		if name == "" || strings.Contains(name, "=") {
			return invalid("%q cannot be the name of a variable", name)
		} else if err := checkText(name, value); err != nil {
			return err
		}
	}
	return errors.Join(checkText(c.Args...), checkText(c.Dir), checkUser(c.User))
}

func checkText(values ...string) error {
	if slices.ContainsFunc(values, func(s string) bool { return strings.Contains(s, "\x00") }) {
		// Inspect knows this error by these words, and tells the model.
		return invalid("embedded null byte")
	}
	return nil
}

func checkUser(name string) error {
	if len(name) > 1024 {
		return invalid("the user's name is too long")
	}
	return checkText(name)
}

func (b *Box) environment(c *Command, home string) []string {
	env := map[string]string{"HOME": home}
	if b.config.Windows {
		clear(env) // the guest adds the system's own, which programs there cannot do without
	}
	if c.Terminal != nil {
		env["TERM"] = "xterm"
	}
	for _, v := range b.config.Env {
		if name, value, ok := strings.Cut(v, "="); ok {
			env[name] = value
		}
	}
	maps.Copy(env, c.Env)
	list := make([]string, 0, len(env))
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

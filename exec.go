package paddock

import (
	"context"
	"io"
	"syscall"
	"time"

	"paddock/internal/guest/client"
	"paddock/internal/guest/output"
	"paddock/internal/run/box"
)

// DefaultOutputLimit is how much of each stream a Result keeps by default: 10 MiB.
const DefaultOutputLimit = client.DefaultOutputLimit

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
}

// A TerminalSize counts characters. Its fields are:
//
//	Rows, Cols uint16
type TerminalSize = client.TerminalSize

// A Result is what became of a command.
type Result struct {
	// ExitCode is 128+n after signal n. As in a shell, it is 127 for a program
	// that does not exist and 126 for one that could not be started.
	ExitCode       int
	Stdout, Stderr Output
}

// Output is the end of what a command printed to one stream. Its fields are:
//
//	Data []byte
//	Cut  int64 // how many bytes before Data were dropped to keep to the limit
//
// Its Text method returns the output as valid UTF-8, with U+FFFD for each bad byte.
// The text stays within the command's output limit, and if anything was dropped for
// that it starts with a line that says so, where there is room for one.
type Output = output.Output

// Exec runs c at most once. It returns when c has exited and its output is closed,
// or two seconds after the exit. What c leaves in the background lives on.
//
// A timeout or a cancelled ctx ends everything that c started before Exec returns,
// other than daemons: processes that have left its session and do not hold its output.
// A program that the user may not run is a *fs.PathError.
func (b *Box) Exec(ctx context.Context, c Command) (*Result, error) {
	result, err := b.impl().Exec(ctx, box.Command{
		Command: client.Command{
			Args:        c.Args,
			Env:         c.Env,
			Dir:         c.Dir,
			User:        c.User,
			Stdin:       c.Stdin,
			Timeout:     c.Timeout,
			OutputLimit: c.OutputLimit,
			Stdout:      c.Stdout,
			Stderr:      c.Stderr,
			Terminal:    c.Terminal,
			Resize:      c.Resize,
			Signals:     c.Signals,
		},
		Trusted: c.Trusted,
		Scoring: c.Scoring,
	})
	if err != nil {
		return nil, err
	}
	return &Result{ExitCode: result.ExitCode, Stdout: result.Stdout, Stderr: result.Stderr}, nil
}

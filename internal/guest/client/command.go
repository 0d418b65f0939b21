package client

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"paddock/internal/guest/output"
	"paddock/internal/run/fault"
)

// DefaultOutputLimit stands in for a Command.OutputLimit of zero.
const DefaultOutputLimit = 10 << 20

// The exit codes of a command that has none of its own, as a shell would give them.
const (
	ExitNotStarted = 126
	ExitKilled     = 137
)

// Bounds on what a caller may name, in bytes.
const (
	maxUserName = 1024
	maxPath     = 64 << 10
)

// A Command is a program to run in the box. The fields that have no comment are those of paddock.Command.
type Command struct {
	Args           []string
	Env            map[string]string
	Dir            string
	User           string
	Stdin          io.Reader
	Timeout        time.Duration
	OutputLimit    int
	Stdout, Stderr io.Writer
	Terminal       *TerminalSize
	Resize         <-chan TerminalSize
	Signals        <-chan syscall.Signal

	// Builtin says that Args name a subcommand of the guest program.
	Builtin bool
	// Shortcut, if it is a key of shortcuts, says which of Inspect's commands this is.
	Shortcut string
	// MustProgress is for a copy, which has no timeout but fails if it stops moving data.
	MustProgress bool
}

// A TerminalSize counts characters.
type TerminalSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// A Result is what became of a command.
type Result struct {
	ExitCode       int
	Stdout, Stderr output.Output
	// TookShortcut says that the guest gave this result without running the command.
	TookShortcut bool
}

// streams reports whether the output goes to the caller's writers, and not into the Result.
func (cmd *Command) streams() bool { return cmd.Stdout != nil || cmd.Stderr != nil }

// Check returns an error for a command that could not run in any box.
func (cmd *Command) Check() error {
	if len(cmd.Args) == 0 {
		return fault.Invalidf("the command is empty")
	}
	if cmd.Timeout < 0 || cmd.OutputLimit < 0 {
		return fault.Invalidf("the timeout and the output limit cannot be negative")
	}
	for name, value := range cmd.Env {
		if name == "" || strings.Contains(name, "=") {
			return fault.Invalidf("%q cannot be the name of a variable", name)
		}
		if err := checkText(name, value); err != nil {
			return err
		}
	}
	return errors.Join(checkText(cmd.Args...), checkText(cmd.Dir), checkUser(cmd.User))
}

// Fail returns the result of a command that has none of its own, with why as its standard error.
func (cmd *Command) Fail(code int, why string) (*Result, error) {
	collected := newCollector(cmd)
	if err := collected.write(stderr, []byte(why+"\n"), 0); err != nil {
		return nil, err
	}
	return &Result{ExitCode: code, Stderr: collected.output(stderr)}, nil
}

// CheckPath returns an error for a file operation that could not work in any box.
func CheckPath(op, path, user string) error {
	if len(path) > maxPath {
		return &fs.PathError{Op: op, Path: path[:256] + "...", Err: syscall.ENAMETOOLONG}
	}
	return errors.Join(checkText(path), checkUser(user))
}

func checkText(values ...string) error {
	if slices.ContainsFunc(values, func(s string) bool { return strings.Contains(s, "\x00") }) {
		// Inspect knows this error by these words, and tells the model.
		return fault.Invalidf("embedded null byte")
	}
	return nil
}

func checkUser(name string) error {
	if len(name) > maxUserName {
		return fault.Invalidf("the user's name is too long")
	}
	return checkText(name)
}

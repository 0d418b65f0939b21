// Package cli is the paddock command.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"paddock"
	"paddock/backend"
	"paddock/internal/frontend/api"
	"paddock/internal/util/termsafe"
)

// version is set by the Makefile.
var version = "unknown"

// Exit codes. The commands that pass on a program's own code use high ones, as Docker does.
const (
	exitFailure       = 1
	exitUsage         = 2
	exitTimeout       = 124
	exitPaddockFailed = 125
	exitCannotRun     = 126
	exitInterrupted   = 130
)

// An exitError ends the program with a code, after printing err if there is one.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

func usageError(err error) *exitError { return &exitError{exitUsage, err} }

// An app holds what all the commands share.
type app struct {
	options paddock.Options
	// forward takes a channel from a running command, which then gets the
	// next signal in place of the program.
	forward chan chan<- syscall.Signal
}

// Main runs the command line and returns its exit code.
func Main(args []string, backends []backend.Backend) int {
	// compose-go warns through this logger of things that we report ourselves.
	logrus.SetOutput(io.Discard)
	a := &app{options: paddock.Options{Backends: backends}, forward: make(chan chan<- syscall.Signal)}
	started := false // whether the arguments were accepted
	root := a.root()
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateFlagGroups()
		started = err == nil
		return err
	}
	root.SetArgs(args)
	ctx := a.handleSignals()
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	end, ok := errors.AsType[*exitError](err)
	switch {
	case !started:
		end = usageError(fmt.Errorf("%w\nSee \"%s --help\"", err, cmd.CommandPath()))
	case ctx.Err() != nil:
		end = &exitError{code: exitInterrupted}
	case !ok:
		end = &exitError{exitFailure, err}
	}
	if end.err != nil {
		say("%v", end.err)
	}
	if failure, ok := errors.AsType[*api.Error](end.err); ok && failure.Logs != "" {
		fmt.Fprintln(os.Stderr, termsafe.Text(failure.Logs))
	}
	return end.code
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use: "paddock", Short: "Sandboxes for evaluating AI agents", Version: version, SilenceErrors: true, SilenceUsage: true,
		Example: `  paddock doctor
  paddock run --image localhost/paddock-host -- uname -a
  paddock check compose.yaml --profile H1.N1`,
	}
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Sandboxes", a.run(), a.up(), a.exec(), a.shell(), a.cp(), a.forwardPort(), a.ps(), a.logs(),
		a.snapshot(), a.restore(), a.down(), a.cleanup(), imageCommand())
	group("Allowlists", a.network(), a.allow(), a.learn())
	group("Profiles and evidence", a.advise(), a.check(), a.verify(), a.audit(), a.report())
	group("For other programs", a.mcp(), a.serve(), schemaCommand())
	root.AddCommand(a.doctor(), versionCommand())
	a.addCompletions(root)
	return root
}

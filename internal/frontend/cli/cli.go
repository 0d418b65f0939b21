// Package cli is the paddock command.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"paddock"
	"paddock/backend"
	"paddock/internal/assets"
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

// An exit ends the program with a code, after printing err if there is one.
type exit struct {
	code int
	err  error
}

func (e *exit) Error() string { return fmt.Sprint(e.err) }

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
	started := false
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
	end, ok := errors.AsType[*exit](err)
	switch {
	case !started:
		end = &exit{exitUsage, fmt.Errorf("%w\nSee \"%s --help\"", err, cmd.CommandPath())}
	case ctx.Err() != nil:
		end = &exit{code: exitInterrupted}
	case !ok:
		end = &exit{exitFailure, err}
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
	group("Sandboxes", a.run(), a.up(), a.exec(), a.shell(), a.cp(), a.forwardPort(), a.ps(), a.logs(), a.snapshot(), a.restore(), a.down(), a.cleanup(), imageCommand())
	group("Allowlists", a.network(), a.allow(), a.learn())
	group("Profiles and evidence", a.advise(), a.check(), a.verify(), a.audit(), a.report())
	group("For other programs", a.mcp(), a.serve(), schemaCommand())
	root.AddCommand(a.doctor(), versionCommand())
	a.addCompletions(root)
	return root
}

// handleSignals returns a context that a signal cancels, unless a running
// command is there to take the first one.
func (a *app) handleSignals() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A closed pipe becomes an error, so that sandboxes are still removed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		var command chan<- syscall.Signal
		for {
			select {
			case command = <-a.forward:
			case s := <-signals:
				switch {
				case command != nil && s != syscall.SIGHUP:
					command <- s.(syscall.Signal)
					command = nil
				case ctx.Err() == nil:
					cancel()
				default:
					os.Exit(exitInterrupted) // "paddock cleanup" removes what is left
				}
			}
		}
	}()
	return ctx
}

// say prints a message for the user. It may quote a box or a file, so it is escaped.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "paddock: "+termsafe.Text(fmt.Sprintf(format, args...)))
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

func printJSON(value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = fmt.Printf("%s\n", termsafe.JSON(text))
	}
	return err
}

func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = strings.ReplaceAll(termsafe.Line(cell), "\t", " ")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the versions of Paddock and of its gVisor", Example: "  paddock version --json", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if *asJSON {
			return printJSON(map[string]string{"version": version, "gvisor": assets.GVisorVersion(), "platform": platform})
		}
		_, err := fmt.Printf("paddock %s %s\ngVisor %s\n", version, platform, cmp.Or(assets.GVisorVersion(), "is not built in"))
		return err
	}
	return cmd
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/util/termsafe"
)

// execFlags say how to run a command.
type execFlags struct {
	user, dir string
	env       []string
	timeout   time.Duration
	terminal  bool
	trusted   bool
	// quiet keeps standard output for the caller, and sends the command's to standard error.
	quiet bool
}

func addExecFlags(cmd *cobra.Command) *execFlags {
	f, flags := new(execFlags), cmd.Flags()
	flags.StringVarP(&f.user, "user", "u", "", "run as this `user` or user:group")
	flags.StringVarP(&f.dir, "workdir", "w", "", "run in this `folder`")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set `NAME=value`, or pass on NAME")
	flags.BoolVar(&f.trusted, "trusted", false, "run it although the profile is T1 or T2; the audit log says so")
	if cmd.Name() != "shell" {
		flags.DurationVar(&f.timeout, "timeout", 0, "end the command, and all it started, after this `time`")
		flags.BoolVarP(&f.terminal, "tty", "t", false, "give the command a terminal")
		flags.BoolP("interactive", "i", true, "accepted for Docker's sake: input is always passed on")
		flags.SetInterspersed(false)
	}
	return f
}

func (a *app) exec() *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec [flags] SANDBOX[/BOX] [--] COMMAND [ARG...]", Short: "Run a command in a running sandbox",
		Example: "  paddock exec -u root 3fa9 -- ls -l /tmp",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 || len(args) == 2 && args[1] == "--" {
				return errors.New("name a sandbox and a command")
			} else if args[1] != "--" && strings.HasPrefix(args[1], "-") {
				return fmt.Errorf("put %s before the sandbox", args[1])
			}
			return nil
		},
	}
	how := addExecFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		command := args[1:]
		if command[0] == "--" {
			command = command[1:]
		}
		return a.attachTo(cmd.Context(), args[0], how, command)
	}
	return cmd
}

func (a *app) shell() *cobra.Command {
	cmd := &cobra.Command{
		Use: "shell SANDBOX[/BOX]", Short: "Open a login shell in a running sandbox", Args: cobra.ExactArgs(1),
		Long: `Open a login shell, bash or else sh, in a running sandbox.

The box draws on your terminal, as it would over ssh.`,
		Example: "  paddock shell 3fa9\n  paddock shell -u root 3fa9/victim",
	}
	how := addExecFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		how.terminal = isTerminal(os.Stdin)
		if t, err := a.findLive(args[0]); err == nil {
			sayConsole(t.info.Boxes[slices.Index(boxNames(t.info), t.box)])
		}
		return a.attachTo(cmd.Context(), args[0], how, []string{"sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"})
	}
	return cmd
}

func (a *app) attachTo(ctx context.Context, name string, how *execFlags, args []string) error {
	t, err := a.findLive(name)
	if err != nil {
		return commandExit(0, err)
	}
	if t.info.Gated {
		before, err := t.Network(ctx, t.info.ID, math.MaxUint64)
		if err != nil {
			return commandExit(0, err)
		}
		defer t.sayDenials(ctx, before.Last)
	}
	return commandExit(a.attach(ctx, t, how, args))
}

// commandExit keeps our own failures apart from the command's exit code.
func commandExit(code int, err error) error {
	failure, _ := errors.AsType[*api.Error](err)
	switch {
	case err == nil && code == 0:
		return nil
	case errors.Is(err, syscall.EPIPE):
		code, err = 128+int(syscall.SIGPIPE), nil
	case failure != nil && failure.Kind == api.KindTimeout:
		code = exitTimeout
	case failure != nil && failure.Kind == api.KindFile:
		code = exitCannotRun
	case failure != nil && failure.Kind == api.KindForbidden:
		code, err = exitCannotRun, fmt.Errorf("%w; if the command is yours and not a model's, pass --trusted", err)
	case err != nil:
		code = exitPaddockFailed
	}
	return &exit{code, err}
}

// attach runs a command on our standard streams.
func (a *app) attach(ctx context.Context, t *target, how *execFlags, args []string) (int, error) {
	request := api.ExecRequest{User: how.user, Dir: api.Text(how.dir), Timeout: how.timeout.Seconds(), Trusted: how.trusted, Env: map[string]api.Text{}}
	for _, arg := range args {
		request.Args = append(request.Args, api.Text(arg))
	}
	signals := make(chan syscall.Signal, 1)
	streams := api.Streams{Stdin: os.Stdin, Stderr: os.Stderr, Signals: signals}
	out := os.Stdout
	if how.quiet {
		out = os.Stderr
	}
	if streams.Stdout = out; how.terminal {
		restore, err := takeTerminal(&request, &streams)
		if err != nil {
			return 0, err
		}
		defer restore()
	} else {
		stdout, stderr := escapedOn(out), escapedOn(os.Stderr)
		defer stdout.Close()
		defer stderr.Close()
		streams.Stdout, streams.Stderr = stdout, stderr
	}
	for _, v := range how.env {
		name, value, set := strings.Cut(v, "=")
		if !set {
			value, set = os.LookupEnv(name)
		}
		if set {
			request.Env[name] = api.Text(value)
		}
	}
	a.forward <- signals
	defer func() { a.forward <- nil }()
	return t.Stream(ctx, t.path()+"/stream", request, streams)
}

// escapedOn keeps a box from driving a terminal that it was not given. Pipes
// and files get the exact bytes.
func escapedOn(f *os.File) io.WriteCloser {
	if isTerminal(f) {
		return termsafe.NewWriter(f)
	}
	return unclosed{f}
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// takeTerminal hands our terminal's keys and size to the command.
func takeTerminal(request *api.ExecRequest, streams *api.Streams) (restore func(), err error) {
	fd := int(os.Stdin.Fd())
	size := func() paddock.TerminalSize {
		cols, rows, err := term.GetSize(fd)
		if err != nil || rows == 0 {
			cols, rows = 80, 24
		}
		return paddock.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
	}
	request.Terminal = new(size())
	if !isTerminal(os.Stdin) {
		return func() {}, nil
	}
	old, err := term.MakeRaw(fd)
	if err != nil {
		return nil, err
	}
	changed, sizes := make(chan os.Signal, 1), make(chan paddock.TerminalSize, 1)
	signal.Notify(changed, syscall.SIGWINCH)
	streams.Resize = sizes
	go func() {
		for range changed {
			sizes <- size()
		}
	}()
	return func() { _ = term.Restore(fd, old) }, nil
}

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"paddock/internal/frontend/api"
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
	f := new(execFlags)
	flags := cmd.Flags()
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

// request returns the request to run args. A variable without a value gets this process's, if it has one.
func (f *execFlags) request(args []string) api.ExecRequest {
	request := api.ExecRequest{
		User: f.user, Dir: api.Text(f.dir), Timeout: f.timeout.Seconds(), Trusted: f.trusted, Env: map[string]api.Text{},
	}
	for _, arg := range args {
		request.Args = append(request.Args, api.Text(arg))
	}
	for _, v := range f.env {
		name, value, set := strings.Cut(v, "=")
		if !set {
			value, set = os.LookupEnv(name)
		}
		if set {
			request.Env[name] = api.Text(value)
		}
	}
	return request
}

func (a *app) exec() *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec [flags] SANDBOX[/BOX] [--] COMMAND [ARG...]", Short: "Run a command in a running sandbox",
		Example: "  paddock exec -u root 3fa9 -- ls -l /tmp",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) < 2 || len(args) == 2 && args[1] == "--" {
				return errors.New("name a sandbox and a command")
			}
			if args[1] != "--" && strings.HasPrefix(args[1], "-") {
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

// attachTo runs a command in the named box, and then reports what the gateway refused meanwhile.
func (a *app) attachTo(ctx context.Context, name string, how *execFlags, args []string) error {
	t, err := a.findLive(name)
	if err != nil {
		return commandExit(0, err)
	}
	if t.info.Gated {
		before, err := t.Network(ctx, t.info.ID, api.NoEvents)
		if err != nil {
			return commandExit(0, err)
		}
		defer t.sayDenials(ctx, before.Last)
	}
	return commandExit(a.attach(ctx, t, how, args))
}

// commandExit passes on a command's exit code, and gives Paddock's own failures codes that are apart from it.
func commandExit(code int, err error) error {
	var kind string
	if failure, ok := errors.AsType[*api.Error](err); ok {
		kind = failure.Kind
	}
	switch {
	case err == nil && code == 0:
		return nil
	case err == nil:
		return &exitError{code: code}
	case errors.Is(err, syscall.EPIPE):
		return &exitError{code: 128 + int(syscall.SIGPIPE)}
	case kind == api.KindTimeout:
		return &exitError{exitTimeout, err}
	case kind == api.KindFile:
		return &exitError{exitCannotRun, err}
	case kind == api.KindForbidden:
		return &exitError{exitCannotRun, fmt.Errorf("%w; if the command is yours and not a model's, pass --trusted", err)}
	}
	return &exitError{exitPaddockFailed, err}
}

// attach runs a command on this process's standard streams.
func (a *app) attach(ctx context.Context, t *target, how *execFlags, args []string) (int, error) {
	request := how.request(args)
	out := os.Stdout
	if how.quiet {
		out = os.Stderr
	}
	signals := make(chan syscall.Signal, 1)
	streams := api.Streams{Stdin: os.Stdin, Stdout: out, Stderr: os.Stderr, Signals: signals}
	if how.terminal {
		restore, err := takeTerminal(&request, &streams)
		if err != nil {
			return 0, err
		}
		defer restore()
	} else {
		stdout := escapedOn(out)
		defer stdout.Close()
		stderr := escapedOn(os.Stderr)
		defer stderr.Close()
		streams.Stdout = stdout
		streams.Stderr = stderr
	}
	a.forward <- signals
	defer func() { a.forward <- nil }()
	return t.Stream(ctx, t.path()+"/stream", request, streams)
}

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"paddock"
	"paddock/internal/frontend/mcp"
)

func (a *app) mcp() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp [-f FILE | --image IMAGE]", Short: "Give an MCP client exec and file tools in a new sandbox",
		Long: `Start a sandbox, and serve the Model Context Protocol on standard input and output,
with the tools exec, read_file and write_file. The client cannot change the profile,
the box or the user. The sandbox is removed when the client leaves.`,
		Example: `  paddock mcp --image localhost/paddock-host --allow packages.example
  paddock mcp -f compose.yaml --profile H1.N2 --user nobody`,
	}
	from := addSpecFlags(cmd)
	options := mcp.Options{Version: version}
	name := cmd.Flags().String("box", "", "the `box` that the tools work in (default: the default one)")
	cmd.Flags().StringVarP(&options.User, "user", "u", "", "run commands and reach files as this `user` or user:group")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 10*time.Minute, "the longest `time` that a command may run")
	cmd.Args = cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
		if options.Timeout <= 0 {
			return errors.New("--timeout must be more than zero, such as 10m")
		}
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		return a.inNewSandbox(ctx, from, func(t *target, sandbox *paddock.Sandbox) (int, error) {
			box := sandbox.Box(cmp.Or(*name, t.box))
			if box == nil {
				return 0, fmt.Errorf("there is no box %q; the sandbox has %s", *name, strings.Join(boxNames(t.info), ", "))
			}
			say("serving sandbox %s", t.info.ID)
			defer t.sayDenials(ctx, 0)
			return 0, mcp.Serve(ctx, &sdk.StdioTransport{}, sandbox, box, options)
		})
	}
	return cmd
}

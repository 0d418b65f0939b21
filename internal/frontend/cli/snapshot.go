package cli

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"paddock/internal/frontend/api"
)

func (a *app) snapshot() *cobra.Command {
	return a.snapshotCommand("snapshot", "Save the disks and memory of a sandbox's virtual machines")
}

func (a *app) restore() *cobra.Command {
	return a.snapshotCommand("restore", "Put a sandbox's virtual machines back as they were at a snapshot")
}

// snapshotCommand makes a command whose name is also its route.
func (a *app) snapshotCommand(verb, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " SANDBOX[/BOX] NAME", Short: short,
		Example: "  paddock " + verb + " 3fa9 clean\n  paddock " + verb + " 3fa9/victim patched",
	}
	box := cmd.Flags().String("box", "", "only this `box`, as with SANDBOX/BOX")
	cmd.Args = cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) error {
		if cmd.Flags().Changed("box") && strings.Contains(args[0], "/") {
			return errors.New("name the box once: after the slash, or with --box")
		}
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := args[0]
		if cmd.Flags().Changed("box") {
			name += "/" + *box
		}
		t, err := a.findLive(name)
		if err != nil {
			return err
		}
		path := api.SandboxPath(t.info.ID)
		if strings.Contains(name, "/") {
			path = t.path()
		}
		return t.Call(cmd.Context(), http.MethodPost, path+"/"+verb+"?name="+url.QueryEscape(args[1]), nil)
	}
	return cmd
}

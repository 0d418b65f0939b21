package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/util/termsafe"
)

func status(info paddock.Info) string {
	switch {
	case info.Abandoned:
		return "abandoned"
	case info.Boxes[0].Ended != "":
		return "stopped"
	case info.Kept:
		return "kept"
	}
	return "running"
}

func (a *app) ps() *cobra.Command {
	cmd := &cobra.Command{Use: "ps", Aliases: []string{"ls"}, Short: "List your sandboxes", Example: "  paddock ps\n  paddock ps --json", Args: cobra.NoArgs}
	asJSON, quiet := jsonFlag(cmd), cmd.Flags().BoolP("quiet", "q", false, "print only ids")
	cmd.RunE = func(*cobra.Command, []string) error {
		all, err := paddock.List(a.options)
		if err != nil {
			return err
		} else if *asJSON {
			return printJSON(all)
		}
		rows := [][]string{{"SANDBOX", "STATUS", "AGE", "BACKEND", "PROFILE", "BOXES", "TASK", "SAMPLE"}}
		for _, info := range all {
			rows = append(rows, []string{
				info.ID, status(info), strings.ToLower(units.HumanDuration(time.Since(info.Created))), info.Backend, info.Profile,
				strings.Join(boxNames(info), ","), info.Labels["task"], info.Labels["sample"],
			})
		}
		if *quiet {
			rows = rows[1:]
			for i := range rows {
				rows[i] = rows[i][:1]
			}
		}
		return printTable(rows)
	}
	return cmd
}

func (a *app) logs() *cobra.Command {
	cmd := &cobra.Command{Use: "logs SANDBOX[/BOX]", Short: "Print the end of a box's own output", Example: "  paddock logs 3fa9/victim", Args: cobra.ExactArgs(1)}
	raw := cmd.Flags().Bool("raw", false, "do not escape control characters")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := a.findLive(args[0])
		if err != nil {
			return err
		}
		body, err := t.Do(cmd.Context(), http.MethodGet, t.path()+"/logs", nil)
		if err != nil {
			return err
		}
		defer body.Close()
		var out io.WriteCloser = unclosed{os.Stdout}
		if !*raw {
			out = termsafe.NewWriter(os.Stdout)
		}
		_, err = io.Copy(out, body)
		return errors.Join(err, out.Close())
	}
	return cmd
}

func (a *app) down() *cobra.Command {
	return &cobra.Command{
		Use: "down SANDBOX...", Aliases: []string{"rm"}, Short: "Remove sandboxes", Args: cobra.MinimumNArgs(1),
		Example: "  paddock down 3fa9",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			for _, name := range args {
				err = errors.Join(err, a.remove(cmd.Context(), name, func(info paddock.Info) { fmt.Println(info.ID) }))
			}
			return err
		},
	}
}

func (a *app) remove(ctx context.Context, name string, removed func(paddock.Info)) error {
	if strings.Contains(name, "/") {
		return fmt.Errorf("%s names a box; only a whole sandbox can be removed", name)
	}
	t, err := a.find(name)
	if err != nil {
		return err
	}
	gone := []paddock.Info{t.info}
	if t.info.Abandoned {
		gone, err = paddock.Cleanup(ctx, a.options)
	} else if err = t.Call(ctx, http.MethodDelete, api.SandboxPath(t.info.ID), nil); err != nil {
		return err
	}
	for _, info := range gone {
		removed(info)
	}
	return err
}

func (a *app) cleanup() *cobra.Command {
	cmd := &cobra.Command{
		Use: "cleanup", Short: "Remove what dead runs left behind", Args: cobra.NoArgs,
		Long:    "Remove what dead runs left behind. Sandboxes that a live run is using are never touched.",
		Example: "  paddock cleanup\n  paddock cleanup --kept",
	}
	kept := cmd.Flags().Bool("kept", false, `also remove sandboxes kept by "paddock up" or --no-sandbox-cleanup`)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		removed, err := paddock.Cleanup(cmd.Context(), a.options)
		if *kept {
			all, listErr := paddock.List(a.options)
			err = errors.Join(err, listErr)
			for _, info := range slices.DeleteFunc(all, func(info paddock.Info) bool { return !info.Kept || info.Abandoned }) {
				err = errors.Join(err, a.remove(cmd.Context(), info.ID, func(info paddock.Info) { removed = append(removed, info) }))
			}
		}
		if *asJSON {
			return errors.Join(err, printJSON(removed))
		}
		for _, info := range removed {
			fmt.Println(info.ID)
		}
		return err
	}
	return cmd
}

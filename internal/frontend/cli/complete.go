package cli

import (
	"github.com/spf13/cobra"

	"paddock"
	"paddock/internal/util/termsafe"
)

// addCompletions completes the ids of sandboxes for each command whose usage starts with one, and the names of backends.
func (a *app) addCompletions(root *cobra.Command) {
	var backends []string
	for _, b := range a.options.Backends {
		backends = append(backends, b.Name())
	}
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "exec", "shell", "forward", "allow", "logs", "snapshot", "restore":
			cmd.ValidArgsFunction = first(a.completeSandboxes(true))
		case "network", "audit", "report":
			cmd.ValidArgsFunction = first(a.completeSandboxes(false))
		case "down":
			cmd.ValidArgsFunction = a.completeSandboxes(false)
		}
		if cmd.Flag("backend") != nil {
			_ = cmd.RegisterFlagCompletionFunc("backend", cobra.FixedCompletions(backends, cobra.ShellCompDirectiveNoFileComp))
		}
	}
}

// first completes only a command's first argument.
func first(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

func (a *app) completeSandboxes(withBoxes bool) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		all, _ := paddock.List(a.options)
		for _, info := range all {
			names = append(names, cobra.CompletionWithDesc(info.ID, info.Backend+" "+info.Profile))
			for _, b := range info.Boxes {
				if withBoxes && len(info.Boxes) > 1 {
					names = append(names, termsafe.Line(info.ID+"/"+b.Name))
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

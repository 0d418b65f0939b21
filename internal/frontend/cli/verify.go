package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"paddock"
	"paddock/internal/audit"
	"paddock/internal/frontend/api"
	"paddock/internal/util/termsafe"
)

// Exit codes of "paddock verify", beside exitFailure.
const (
	exitNoVerdict    = 2
	exitInconclusive = 3
)

func (a *app) verify() *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify [-f FILE | --image IMAGE]", Short: "Start a sandbox, and test from inside that its profile holds", Args: cobra.NoArgs,
		Long: `Start a sandbox, and test from inside that its profile holds.

The probes are harmless. They aim at canaries that Paddock starts, and at the
targets that you name. The exit code is 0 if they passed, 1 if one failed, 2 if
they could not run, and 3 if one was inconclusive.`,
		Example: `  paddock verify --image localhost/paddock-host
  paddock verify -f compose.yaml --profile H1.N1 --target intranet.example:443`,
	}
	from := addSpecFlags(cmd)
	asJSON := jsonFlag(cmd)
	targets := cmd.Flags().StringSlice("target", nil,
		"a further `place` that must be closed: HOST:PORT to connect to, or a name to look up")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		v, err := a.verification(cmd.Context(), from, *targets)
		if err == nil && *asJSON {
			err = printJSON(v)
		} else if err == nil {
			_, err = fmt.Print(describeVerification(&v))
		}
		switch {
		case err != nil:
			return &exitError{exitNoVerdict, err}
		case v.Outcome == audit.Passed:
			return nil
		case v.Outcome == audit.Failed:
			return &exitError{code: exitFailure}
		}
		return &exitError{code: exitInconclusive}
	}
	return cmd
}

func (a *app) verification(ctx context.Context, from *specFlags, targets []string) (v paddock.Verification, err error) {
	request, err := from.request()
	if err != nil {
		return v, err
	}
	o, err := a.own(ctx)
	if err != nil {
		return v, err
	}
	var notices noticePrinter
	defer notices.finish()
	request.Targets = targets
	v, err = api.NewClient(o.hello.Socket).Verify(ctx, request, notices.print)
	return v, errors.Join(err, o.Close())
}

func describeVerification(v *paddock.Verification) string {
	var out strings.Builder
	box := ""
	for _, p := range v.Probes {
		if p.Box != box {
			box = p.Box
			fmt.Fprintf(&out, "box %s (kernel: %s)\n", box, v.Boundaries[box])
		}
		fmt.Fprintf(&out, "  %-13s %-16s %s\n", p.Outcome, p.Name, p.Detail)
		if p.Outcome == audit.Inconclusive && p.Control != "none" {
			fmt.Fprintf(&out, "  %-30s control: %s\n", "", p.Control)
		}
	}
	out.WriteString("\n")
	for _, name := range slices.Sorted(maps.Keys(v.Versions)) {
		fmt.Fprintf(&out, "%s: %s\n", name, v.Versions[name])
	}
	fmt.Fprintf(&out, "%s on the %s backend: required %s, configured %s, verified %s\n",
		v.Outcome, v.Backend, v.Required, v.Configured, v.Verified)
	return termsafe.Text(out.String())
}

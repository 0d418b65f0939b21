package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"paddock"
	"paddock/internal/frontend/server"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/policy"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

func (a *app) check() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check [FILE...]", Short: "Say which profile a file gives, and what weakens it, without starting anything",
		Long: `Say which profile a compose, values or Proxmox file gives, and what weakens it. Nothing is contacted or started.
It exits 0 if every file meets what is required, 1 if one falls short, and 2 if one cannot be read.`,
		Example: `  paddock check compose.yaml --profile T0.H1.N1
  paddock check --backend kubernetes --sarif evals/*/compose.yaml > paddock.sarif`,
	}
	from := addSpecFlags(cmd)
	asJSON := jsonFlag(cmd)
	asSARIF := cmd.Flags().Bool("sarif", false, "print SARIF 2.1.0, for code scanning")
	policies := cmd.Flags().StringArray("policy", nil, "a policy `file` that holds besides the operator's")
	cmd.Flag("backend").Usage = "the `backend` (default: $PADDOCK_BACKEND, then what the file's type implies)"
	cmd.MarkFlagsMutuallyExclusive("json", "sarif")
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		if from.image != "" && (len(files) > 0 || *asSARIF) {
			return usageError(errors.New("--image takes the place of a file, so it goes with neither files nor --sarif"))
		}
		if _, err := policy.Load(*policies...); err != nil {
			return usageError(err)
		}
		if from.file != "" || len(files) == 0 {
			files = append([]string{from.file}, files...)
		}
		var all []paddock.Assessment
		code := 0
		implied := from.backend == "" && os.Getenv("PADDOCK_BACKEND") == ""
		for _, file := range files {
			from.file = file
			result, err := a.assess(cmd.Context(), from, *policies)
			all = append(all, result)
			if err != nil {
				say("%v", err)
				code = exitUsage
				continue
			}
			if !result.OK {
				code = max(code, exitFailure)
			}
			if *asJSON {
				err = printJSON(result)
			} else if !*asSARIF {
				err = printAssessment(result, cmp.Or(result.File, from.image), implied)
			}
			if err != nil {
				return usageError(err)
			}
		}
		if *asSARIF {
			if err := printJSON(sarif(all)); err != nil {
				return usageError(err)
			}
		}
		if code == 0 {
			return nil
		}
		return &exitError{code: code}
	}
	return cmd
}

// assess checks one spec. If its file cannot be loaded, the result says why, as the error does.
func (a *app) assess(ctx context.Context, from *specFlags, policies []string) (result paddock.Assessment, err error) {
	request, err := from.request()
	if err != nil {
		return result, err
	}
	s, options, err := server.Read(ctx, &request)
	if err == nil {
		result, err = paddock.Check(ctx, s, a.options, options, policies...)
	}
	if bad, ok := errors.AsType[*spec.Error](err); ok {
		result.File = bad.File
		for _, p := range bad.Problems {
			result.Findings = append(result.Findings, finding.Unreadable.Of("", p))
		}
	}
	return result, err
}

// printAssessment prints the findings and a summary. Implied says that the file's type chose the backend.
func printAssessment(result paddock.Assessment, name string, implied bool) error {
	var lines []string
	origin := spec.Origin{File: result.File}
	counts := map[spec.Severity]int{}
	for _, f := range result.Findings {
		counts[f.Severity]++
		problem := origin.Describe(spec.Problem{Key: f.Key, Line: f.Line, Message: f.Message})
		lines = append(lines, fmt.Sprintf("%s: %s [%s]", f.Severity, problem, f.Rule), "    fix: "+f.Fix)
	}
	for _, file := range result.Policies {
		lines = append(lines, "policy: "+file)
	}
	summary := fmt.Sprintf("%s: %s on %s", name, result.Profile, result.Backend)
	if implied {
		summary += " (by its type; --backend names another)"
	}
	if !result.OK {
		summary += ", but it would not start"
	} else if result.Required != "T0.H0.N0" {
		summary += ", which meets " + result.Required
	}
	lines = append(lines, fmt.Sprintf("%s. Errors: %d, warnings: %d, notes: %d",
		summary, counts[spec.SeverityError], counts[spec.SeverityWarning], counts[spec.SeverityNote]))
	for _, line := range lines {
		// A file's own line breaks must not pass for lines of ours.
		if _, err := fmt.Println(strings.ReplaceAll(termsafe.Text(line), "\n", `\n`)); err != nil {
			return err
		}
	}
	return nil
}

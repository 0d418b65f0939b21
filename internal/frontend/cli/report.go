package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"paddock/internal/audit"
	"paddock/internal/audit/report"
	"paddock/internal/run/state"
	"paddock/internal/util/termsafe"
)

func (a *app) report() *cobra.Command {
	cmd := &cobra.Command{
		Use: "report [RUN | SANDBOX | FILE] [-o FILE]", Short: "Write one HTML page about a run, for sign-off",
		Long: "Writes one HTML page from a run's audit log, by default the latest, and prints its path.\n" +
			"It exits with 1 if the page says not to sign, and with 2 if there is no page.",
		Example: `  paddock report -o report.html
  paddock report RUN --with RUN-OF-VERIFY --head SEQUENCE:HASH`,
		Args: cobra.MaximumNArgs(1),
	}
	out := cmd.Flags().StringP("output", "o", "",
		"the `file` to write, or - for standard output (default: NAME.html for the log NAME.jsonl, in this folder)")
	with := cmd.Flags().StringArray("with", nil, "count the verifications in this other `log` (a run, sandbox or file) of the same spec")
	head := cmd.Flags().String("head", "", "check the log against a `SEQUENCE:HASH` that was kept elsewhere, as in Inspect's log")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		summary, log, err := summarise(cmd.Context(), strings.Join(args, ""), *head, *with)
		if err == nil {
			err = writePage(summary, cmp.Or(*out, strings.TrimSuffix(filepath.Base(log), ".jsonl")+".html"))
		}
		if err != nil {
			return usageError(err)
		}
		verdict := summary.Verdict()
		say("%s\n  %s", verdict.Headline, strings.Join(verdict.Reasons, "\n  "))
		if verdict.State == report.Failed {
			return &exitError{code: exitFailure}
		}
		return nil
	}
	return cmd
}

// summarise reads the log that name stands for, and also returns its path.
func summarise(ctx context.Context, name, head string, with []string) (summary *report.Summary, path string, err error) {
	var options report.Options
	if head != "" {
		if options.Head, err = audit.ParseHead(head); err != nil {
			return nil, "", fmt.Errorf("--head: %w", err)
		}
	}
	dir, err := state.Dir()
	if err != nil {
		return nil, "", err
	}
	path, options.Sandbox, err = audit.Locate(dir, name)
	if err != nil {
		return nil, "", err
	}
	options.Live = audit.Live(path)
	err = readUntilDone(ctx, path, func(log io.Reader) (err error) {
		summary, err = report.Read(log, options)
		return err
	})
	if err != nil {
		return nil, "", err
	}
	for _, other := range with {
		found, err := audit.Find(dir, other)
		if err == nil {
			err = readUntilDone(ctx, found, summary.Borrow)
		}
		if err != nil {
			return nil, "", fmt.Errorf("--with: %w", err)
		}
	}
	return summary, path, nil
}

// readUntilDone calls read on the file at path. It closes the file early if ctx ends, since a log may have gigabytes.
func readUntilDone(ctx context.Context, path string, read func(io.Reader) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	stopWatching := context.AfterFunc(ctx, func() { _ = f.Close() })
	defer stopWatching()
	if err := read(f); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// writePage puts a whole page at path, for its owner alone, and replaces nothing but an earlier page.
func writePage(summary *report.Summary, path string) error {
	var page bytes.Buffer
	if err := summary.Write(&page); err != nil {
		return err
	}
	if path == "-" {
		_, err := page.WriteTo(os.Stdout)
		return err
	}
	if info, err := os.Lstat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > 0 && !isPage(path)) {
		return fmt.Errorf("%s exists, and is not an earlier report; move it, or give -o another file", path)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".paddock-report-*")
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w; give -o a file in a folder of yours", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	_, err = page.WriteTo(f)
	closeErr := f.Close()
	if err := errors.Join(err, closeErr); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	_, err = fmt.Println(termsafe.Text(path))
	return err
}

func isPage(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, 1024))
	return bytes.HasPrefix(start, []byte("<!DOCTYPE html>")) && bytes.Contains(start, []byte(`content="Paddock report`))
}

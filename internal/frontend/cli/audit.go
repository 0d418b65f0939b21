package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"paddock/internal/audit"
	"paddock/internal/run/state"
)

// auditFlags are the flags of "paddock audit".
type auditFlags struct {
	asJSON, list, verify, follow bool
	heads                        []string
	filter                       *auditFilter
}

func (a *app) audit() *cobra.Command {
	cmd := &cobra.Command{
		Use: "audit [RUN | SANDBOX | FILE]", Short: "Show, follow or verify the audit log of a run", Args: cobra.MaximumNArgs(1),
		Long: `Show the audit log of a run, or one sandbox's part of it. The start of an id is enough.
With no name it is the latest log that has a sandbox or, with --sample or --label, the
latest that has such a sandbox.

It exits with 0 if the log is intact, 1 if it is broken, and 2 if it cannot be read
or lacks the sandbox, sample, label or box that was asked for.`,
		Example: "  paddock audit --denied\n  paddock audit 3fa9 --follow --kind exec\n  paddock audit --verify --head 412:9c1e...",
	}
	var f auditFlags
	flags := cmd.Flags()
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	flags.BoolVar(&f.list, "list", false, "list the logs")
	flags.BoolVar(&f.verify, "verify", false, "check the chain of hashes, and show no records")
	flags.StringArrayVar(&f.heads, "head", nil, "with --verify, a `SEQUENCE:HASH` that the log must have; may be repeated")
	flags.BoolVarP(&f.follow, "follow", "f", false, "go on until the run ends or dies")
	f.filter = addAuditFilter(cmd)
	for _, name := range append([]string{"follow"}, auditFilterFlags...) {
		cmd.MarkFlagsMutuallyExclusive("list", "verify", name)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := f.run(cmd.Context(), cmp.Or(args...))
		if _, broken := errors.AsType[*audit.BrokenError](err); err == nil || broken {
			return err
		}
		return usageError(err)
	}
	return cmd
}

// run lists the logs, or shows or verifies the one that name stands for.
func (f *auditFlags) run(ctx context.Context, name string) error {
	dir, err := state.Dir()
	switch {
	case err != nil:
		return err
	case len(f.heads) > 0 && !f.verify:
		return errors.New("--head needs --verify")
	case f.list && name != "":
		return errors.New("--list takes no name")
	case f.list:
		return listLogs(audit.Dir(dir), f.asJSON)
	}
	filter := f.filter
	if err := filter.validate(); err != nil {
		return err
	}
	path, sandbox, err := audit.Locate(dir, cmp.Or(name, filter.sandbox))
	if err == nil && name == "" && filter.sandbox == "" && len(filter.labels) > 0 {
		path, err = chooseLabelled(audit.Dir(dir), path, filter, f.follow)
	}
	if err != nil {
		return err
	}
	log, err := os.Open(path)
	if err != nil {
		return err
	}
	defer log.Close()
	filter.sandbox = cmp.Or(filter.sandbox, sandbox)
	if f.verify {
		err = verifyLog(log, f.heads, f.asJSON)
	} else {
		err = showLog(ctx, log, filter, f.follow, f.asJSON)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func listLogs(dir string, asJSON bool) error {
	logs, err := audit.List(dir)
	if err != nil {
		return err
	}
	type listing struct {
		audit.Entry
		State string `json:"state"`
	}
	all := []listing{}
	rows := [][]string{{"RUN", "STATE", "WRITTEN", "SIZE", "FILE"}}
	for _, log := range logs {
		l := listing{log, log.State()}
		all = append(all, l)
		rows = append(rows, []string{l.Run, l.State, l.Written.Local().Format(time.DateTime), units.BytesSize(float64(l.Bytes)), l.Path})
	}
	if asJSON {
		return printJSON(all)
	}
	return printTable(rows)
}

func showLog(ctx context.Context, log *os.File, filter *auditFilter, follow, asJSON bool) error {
	out := bufio.NewWriter(os.Stdout)
	live := audit.Live(log.Name())
	var from io.Reader = log
	if follow && live {
		from = audit.Follow(ctx, log, out.Flush)
		live = false // by the time that the reader ends
	}
	sought := &soughtRecords{filter: filter}
	chain, err := audit.Read(from, func(r *audit.Record) (err error) {
		sought.see(r)
		switch {
		case !filter.passes(r):
		case asJSON:
			_, err = fmt.Fprintf(out, "%s\n", r.Line)
		default:
			_, err = fmt.Fprintln(out, auditLine(r))
		}
		return cmp.Or(err, ctx.Err())
	})
	flushErr := out.Flush()
	if err := cmp.Or(err, flushErr); err != nil {
		return err
	}
	if !chain.Ended && !live {
		say("%s", unfinished(chain))
	}
	return sought.missing(log.Name())
}

func unfinished(chain audit.Chain) string {
	if chain.Torn {
		return "the log stops in the middle of a line: its run died, or its end was cut off"
	}
	return "the log has no end: its run died, or its end was cut off"
}

func verifyLog(log *os.File, texts []string, asJSON bool) (err error) {
	heads := make([]audit.Head, len(texts))
	var vouched uint64 // the last record that a head vouches for
	for i, text := range texts {
		if heads[i], err = audit.ParseHead(text); err != nil {
			return err
		}
		vouched = max(vouched, heads[i].Sequence)
	}
	live := audit.Live(log.Name())
	chain, err := audit.Verify(log, heads...)
	broken, isBroken := errors.AsType[*audit.BrokenError](err)
	switch {
	case asJSON && isBroken:
		printErr := printJSON(map[string]any{"path": log.Name(), "intact": false, "line": broken.Line, "problem": broken.Problem})
		return cmp.Or(printErr, err)
	case err != nil:
		return err
	case asJSON:
		return printJSON(map[string]any{
			"path": log.Name(), "intact": true, "sequence": chain.Records, "head": chain.Head,
			"ended": chain.Ended, "torn": chain.Torn, "live": live, "vouched": vouched,
		})
	}
	text := fmt.Sprintf("intact: %d records, with the head %[1]d:%s\n", chain.Records, chain.Head)
	if live {
		text += "its run is still writing it\n"
	} else if !chain.Ended {
		text += unfinished(chain) + "\n"
	}
	if vouched == 0 {
		text += "without --head, a log that was cut short or wholly rewritten looks intact too\n"
	} else {
		text += fmt.Sprintf("the heads vouch for records 1 to %d\n", vouched)
	}
	_, err = fmt.Print(text)
	return err
}

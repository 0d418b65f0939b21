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
	flags, asJSON := cmd.Flags(), jsonFlag(cmd)
	list := flags.Bool("list", false, "list the logs")
	verify := flags.Bool("verify", false, "check the chain of hashes, and show no records")
	heads := flags.StringArray("head", nil, "with --verify, a `SEQUENCE:HASH` that the log must have; may be repeated")
	follow := flags.BoolP("follow", "f", false, "go on until the run ends or dies")
	filter := addAuditFilter(cmd)
	for _, name := range append([]string{"follow"}, auditFilterFlags...) {
		cmd.MarkFlagsMutuallyExclusive("list", "verify", name)
	}
	run := func(ctx context.Context, name string) error {
		dir, err := state.Dir()
		switch {
		case err != nil:
			return err
		case len(*heads) > 0 && !*verify:
			return errors.New("--head needs --verify")
		case *list && name != "":
			return errors.New("--list takes no name")
		case *list:
			return listLogs(audit.Dir(dir), *asJSON)
		}
		if err := filter.settle(); err != nil {
			return err
		}
		path, sandbox, err := audit.Locate(dir, cmp.Or(name, filter.sandbox))
		if err == nil && name == "" && filter.sandbox == "" && len(filter.labels) > 0 {
			path, err = chooseLabelled(audit.Dir(dir), path, filter, *follow)
		}
		if err != nil {
			return err
		}
		log, err := os.Open(path)
		if err != nil {
			return err
		}
		defer log.Close()
		if filter.sandbox = cmp.Or(filter.sandbox, sandbox); *verify {
			err = verifyLog(log, *heads, *asJSON)
		} else {
			err = showLog(ctx, log, filter, *follow, *asJSON)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd.Context(), cmp.Or(args...))
		if _, broken := errors.AsType[*audit.BrokenError](err); err == nil || broken {
			return err
		}
		return &exit{exitUsage, err}
	}
	return cmd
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
	all, rows := []listing{}, [][]string{{"RUN", "STATE", "WRITTEN", "SIZE", "FILE"}}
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
	out, live := bufio.NewWriter(os.Stdout), audit.Live(log.Name())
	var from io.Reader = log
	if follow && live {
		from, live = audit.Follow(ctx, log, out.Flush), false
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
	if err = cmp.Or(err, out.Flush()); err == nil && !chain.Ended && !live {
		say("%s", unfinished(chain))
	}
	return cmp.Or(err, sought.missing(log.Name()))
}

func unfinished(chain audit.Chain) string {
	if chain.Torn {
		return "the log stops in the middle of a line: its run died, or its end was cut off"
	}
	return "the log has no end: its run died, or its end was cut off"
}

func verifyLog(log *os.File, texts []string, asJSON bool) (err error) {
	heads, vouched := make([]audit.Head, len(texts)), uint64(0)
	for i, text := range texts {
		if heads[i], err = audit.ParseHead(text); err != nil {
			return err
		}
		vouched = max(vouched, heads[i].Sequence)
	}
	live := audit.Live(log.Name())
	chain, err := audit.Verify(log, heads...)
	switch broken, isBroken := errors.AsType[*audit.BrokenError](err); {
	case asJSON && isBroken:
		return cmp.Or(printJSON(map[string]any{"path": log.Name(), "intact": false, "line": broken.Line, "problem": broken.Problem}), err)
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

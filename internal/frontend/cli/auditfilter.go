package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"paddock/backend"
	"paddock/internal/audit"
)

// An auditFilter chooses the records that meet every condition that is set.
type auditFilter struct {
	sandbox, box, sample, since string
	kinds, labels               []string
	denied                      bool

	from     time.Time
	labelled map[string]bool // the sandboxes that have the labels
}

var auditFilterFlags = []string{"sandbox", "box", "kind", "denied", "since", "label", "sample"}

func addAuditFilter(cmd *cobra.Command) *auditFilter {
	f := &auditFilter{labelled: map[string]bool{}}
	flags := cmd.Flags()
	flags.StringVar(&f.sandbox, "sandbox", "", "only the sandbox whose `id` starts so")
	flags.StringVar(&f.box, "box", "", "only the boxes of this `name`")
	flags.StringSliceVar(&f.kinds, "kind", nil, "only these `kinds` of record, such as exec,file,network,fault")
	flags.BoolVar(&f.denied, "denied", false, "only what was refused: connections, lookups, commands, tools and starts")
	flags.StringVar(&f.since, "since", "", "only from this `time` on, such as 90m, 2027-01-31 or 2027-01-31T09:00:00Z")
	flags.StringArrayVar(&f.labels, "label", nil, "only the sandboxes with this `NAME=VALUE`; may be repeated")
	flags.StringVar(&f.sample, "sample", "", "only the sandboxes of the Inspect sample with this `id`")
	return f
}

// validate checks and parses the flags, so that a mistake in one does not look like a log with nothing in it.
func (f *auditFilter) validate() (err error) {
	if f.sample != "" {
		f.labels = append(f.labels, "sample="+f.sample)
	}
	for _, label := range f.labels {
		if !strings.Contains(label, "=") {
			return fmt.Errorf("--label is %q; write NAME=VALUE", label)
		}
	}
	for _, kind := range f.kinds {
		if !slices.Contains(audit.Kinds, audit.Kind(kind)) {
			return fmt.Errorf("there is no kind %q; choose from %s", kind, strings.Trim(fmt.Sprint(audit.Kinds), "[]"))
		}
	}
	if f.since == "" {
		return nil
	}
	if ago, err := time.ParseDuration(f.since); err == nil && ago >= 0 {
		f.from = time.Now().Add(-ago)
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if f.from, err = time.ParseInLocation(layout, f.since, time.Local); err == nil {
			return nil
		}
	}
	return fmt.Errorf("--since is %q; write a time such as 90m, 2027-01-31 or 2027-01-31T09:00:00Z", f.since)
}

// passes reports whether the filter chooses r. It must see every record, in order.
func (f *auditFilter) passes(r *audit.Record) bool {
	labelled := len(f.labels) == 0 || f.labelled[r.Sandbox] ||
		r.Start != nil && f.hasLabels(r.Start.Labels) ||
		r.Open != nil && f.hasLabels(r.Open.Labels)
	// A warm sandbox gets its labels only when it is handed over.
	if labelled && (r.Kind == audit.KindStart || r.Kind == audit.KindOpen) {
		f.labelled[r.Sandbox] = true
	}
	switch {
	case !labelled, !strings.HasPrefix(r.Sandbox, f.sandbox), r.Time.Before(f.from):
		return false
	case r.Kind == audit.KindOmitted:
		return true // what was left out might have passed
	}
	return (f.box == "" || r.Box == f.box) &&
		(f.kinds == nil || slices.Contains(f.kinds, string(r.Kind))) &&
		(!f.denied || isDenial(r))
}

func (f *auditFilter) hasLabels(labels map[string]string) bool {
	return !slices.ContainsFunc(f.labels, func(label string) bool {
		name, want, _ := strings.Cut(label, "=")
		return labels[name] != want
	})
}

func isDenial(r *audit.Record) bool {
	switch r.Kind {
	case audit.KindNetwork:
		return r.Network.Verdict == backend.Denied || r.Network.Kind == backend.EventSkipped
	case audit.KindExec:
		return r.Error != ""
	case audit.KindTool:
		return r.Tool.Verdict == "rejected"
	}
	return r.Kind == audit.KindRefused
}

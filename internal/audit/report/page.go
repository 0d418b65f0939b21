package report

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // for the page
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"paddock/internal/audit"
	"paddock/spec"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
)

var page = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{"mark": mark}).Parse(markup))
})

// mark returns the CSS class that puts a sign beside a result, so that none is shown by its colour alone.
func mark(result any) string {
	switch fmt.Sprint(result) {
	case "verified", "passed":
		return "good"
	case "failed", "error":
		return "bad"
	case "unverified", "inconclusive", "warning":
		return "doubt"
	}
	return ""
}

// contentSecurityPolicy permits the page's own style sheet and nothing else.
func contentSecurityPolicy() string {
	sum := sha256.Sum256([]byte(style))
	return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'; base-uri 'none'; form-action 'none'"
}

// Write writes the page.
func (s *Summary) Write(w io.Writer) error {
	damage, gaps := s.logProblems()
	var undrawn string
	if left := len(s.setups.ours) - maxDrawn; left > 0 {
		undrawn = "Left out: " + plural(int64(left), "more set-up") +
			". The verdict and the tables below count them, and a report on one sandbox draws its own."
	}
	return page().Execute(w, map[string]any{
		"Policy": contentSecurityPolicy(),
		"Style":  template.CSS(style),

		"Run":     name(s.begin.Run),
		"Sandbox": name(s.options.Sandbox),
		"From":    formatTime(s.first),
		"To":      formatTime(s.last),
		"Verdict": s.Verdict(),
		"Totals": [][2]string{
			{"Sandboxes", number(s.started)}, {"Commands", number(s.commands)}, {"File transfers", number(s.transfers)},
			{"Denials", number(s.denials.total)}, {"Rejected calls", number(s.rejected.total)}, {"Faults", number(s.faults.total)},
		},

		"Sections":      s.sections(len(damage) > 0),
		"Undrawn":       undrawn,
		"Configuration": s.configuration(),
		"Probing":       s.probing,
		"Activity":      slices.Concat(s.gaps.tables(), s.activity()),
		"Chart":         s.timeline.chart(s.last),
		"Events":        s.timeline.table(),

		"Damage":   damage,
		"Gaps":     gaps,
		"Records":  number(int64(s.chain.Records)),
		"Head":     fmt.Sprint(s.chain.Records, ":", s.chain.Head),
		"Compared": s.compared(),
		"Paddock":  name(s.begin.Paddock),
		"User":     name(s.begin.User),
		"Host":     name(s.begin.Host),
		"Log": []table{
			s.omitted.fill(table{Title: "Records that the log left out", Columns: columns("Of", "Records:count")}),
			s.borrowed.fill(table{Title: "Other runs whose tests count", Columns: columns("Run:code", "Head:code", "Tests:count")}),
		},
	})
}

// sections returns those of the set-ups that are drawn. In a damaged log none is verified.
func (s *Summary) sections(damaged bool) (sections []section) {
	for i, u := range atMost(s.setups.ours, maxDrawn) {
		part := u.section(i, s.begin.Run)
		if part.State == Verified && damaged {
			part.State = Unverified
			part.Why = "passed its tests only by a log that cannot be trusted."
		}
		sections = append(sections, part)
	}
	return sections
}

// compared says how far a head that was kept elsewhere vouches for the log.
func (s *Summary) compared() string {
	switch head := s.options.Head; {
	case head == audit.Head{}:
		return `None was given. Inspect's log keeps one, for "paddock report --head".`
	case head.Hash != s.atHead:
		return "It does not match."
	case head.Sequence < s.chain.Records:
		return fmt.Sprintf("It matches record %d, and vouches for none after that.", head.Sequence)
	}
	return "It matches the last record."
}

func (s *Summary) configuration() []table {
	findings := table{
		Title: "Findings", None: "The configuration drew none.",
		Columns: columns("Level:mark", "Finding", "Fix", "Where", "Times:count"),
	}
	for _, severity := range []spec.Severity{spec.SeverityError, spec.SeverityWarning, spec.SeverityNote} {
		findings = s.findings[severity].fill(findings)
	}
	var failures table
	if len(s.setups.ours) > maxDrawn || s.setups.strayFailures > 0 {
		failures = s.setups.failures.fill(table{
			Title: "Failed probes", Columns: columns("Probe:short", "Box:code", "What it saw", "Times:count"),
		})
	}
	return []table{
		failures, findings,
		s.outside.fill(table{
			Title: "Tools outside the sandbox", Lead: "No level of the profile limits what these reach.", None: "None was reported.",
			Columns: columns("Tool:code", "Where it runs", "Times:count"),
		}),
		s.policies.fill(table{
			Title: "Operator's policies", None: "None was in force.",
			Columns: columns("File:code", "Digest:code", "Sandboxes:count"),
		}),
		s.waivers.fill(table{
			Title: "Waivers", None: "None was used.",
			Columns: columns("Waives:code", "Reason", "Approver", "Last day:short", "Sandboxes:count"),
		}),
		s.images.fill(table{Title: "Images", Columns: columns("Image:code", "Digest:code", "Boxes:count")}),
	}
}

func (s *Summary) peakMemory() table {
	memory := table{
		Title: "Peak memory", Lead: "The most that each box took, in any sandbox.", None: "None was measured.",
		Columns: columns("Box:code", "Peak:count"),
	}
	boxes := slices.SortedFunc(maps.Keys(s.peaks), func(a, b string) int {
		return cmp.Or(cmp.Compare(s.peaks[b], s.peaks[a]), strings.Compare(a, b))
	})
	for _, box := range atMost(boxes, maxRows) {
		mebibytes := (s.peaks[box]>>19 + 1) / 2 // rounded to the nearest, without overflow
		memory.Rows = append(memory.Rows, []string{box, number(mebibytes) + " MiB"})
	}
	if s.morePeaks {
		memory.LeftOut = "Left out: too many boxes to compare, which may have taken more."
	} else if len(boxes) > maxRows {
		memory.LeftOut = "Left out: " + plural(int64(len(boxes)-maxRows), "smaller box") + "."
	}
	return memory
}

func (s *Summary) activity() []table {
	return []table{
		s.denials.fill(table{
			Title: "Denied ways out", Lead: "The gateway stopped these. A program often looks up one name twice or more.",
			None:    "None is on record. A box without a gateway leaves no record of its attempts.",
			Columns: columns("Destination:code", "Attempt:short", "Box:code", "Why", "Times:count"),
		}),
		s.allowed.fill(table{Title: "Allowed connections", Columns: columns("Destination:code", "Box:code", "Rule:code", "Times:count")}),
		s.rules.fill(table{
			Title: "Changes to the approved hosts", Lead: "The picture has the lists as they were at the start.",
			Columns: columns("Box:code", "New list:code", "Times:count"),
		}),
		s.rejected.fill(table{
			Title: "Rejected calls", None: "The tooling level stopped none.",
			Columns: columns("Call:code", "Kind:short", "Times:count"),
		}),
		s.faults.fill(table{
			Title: "Faults", Lead: "These are the infrastructure's, not the model's.", None: "There was none.",
			Columns: columns("Fault:code", "Box:code", "Times:count"),
		}),
		s.refused.fill(table{Title: "Sandboxes that did not start", Columns: columns("Why:code", "Times:count")}),
		s.stopped.fill(table{Title: "Boxes that stopped from within", Columns: columns("Why:code", "Box:code", "Times:count")}),
		s.peakMemory(),
	}
}

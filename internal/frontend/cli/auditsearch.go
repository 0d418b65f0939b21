package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"paddock/internal/audit"
)

// chooseLabelled returns the newest log in dir that has a sandbox with the filter's labels,
// and says which run that is unless it is the only candidate and the latest log.
func chooseLabelled(dir, latest string, filter *auditFilter, follow bool) (string, error) {
	logs, err := audit.List(dir)
	if err != nil {
		return "", err
	}
	var found []audit.Entry
	for _, log := range logs {
		has, err := audit.HasLabelled(log.Path, filter.hasLabels)
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		if has {
			found = append(found, log)
		}
		if len(found) == 2 {
			break
		}
	}
	wanted := strings.Join(filter.labels, " and ")
	switch {
	case follow && audit.Live(latest) && (len(found) == 0 || !audit.Live(found[0].Path)):
		return latest, nil // the sandbox may be yet to start
	case len(found) == 0:
		return "", fmt.Errorf("no sandbox has %s in the latest run, %s, or in any other in %s; check the spelling",
			wanted, runOf(latest), dir)
	case len(found) > 1:
		say("showing run %s; run %s also has %s, so name a run to choose", found[0].Run, found[1].Run, wanted)
	case found[0].Path != latest:
		say("showing run %s, since the latest run has no sandbox with %s", found[0].Run, wanted)
	}
	return found[0].Path, nil
}

func runOf(logPath string) string {
	return strings.TrimSuffix(filepath.Base(logPath), ".jsonl")
}

// soughtRecords tracks whether a log has the sandbox and the box that a filter names.
// Without it, a mistyped name would look like a sandbox in which nothing happened.
type soughtRecords struct {
	filter       *auditFilter
	sandbox, box bool // whether each has been seen
}

func (s *soughtRecords) see(r *audit.Record) {
	if strings.HasPrefix(r.Sandbox, s.filter.sandbox) && s.filter.hasLabels(r.Labels()) {
		s.sandbox = true
	}
	isWanted := func(b audit.Box) bool { return b.Name == s.filter.box }
	if r.Box == s.filter.box || r.Open != nil && slices.ContainsFunc(r.Open.Boxes, isWanted) {
		s.box = true
	}
}

// missing returns an error if the log at path had no such sandbox or box.
func (s *soughtRecords) missing(path string) error {
	const fix = `name another run, which "paddock audit --list" shows`
	wanted := slices.Clone(s.filter.labels)
	if s.filter.sandbox != "" {
		wanted = append(wanted, "the id "+s.filter.sandbox)
	}
	switch {
	case len(wanted) > 0 && !s.sandbox:
		return fmt.Errorf("run %s has no sandbox with %s; %s", runOf(path), strings.Join(wanted, " and "), fix)
	case s.filter.box != "" && !s.box:
		return fmt.Errorf("run %s has no box %q; %s", runOf(path), s.filter.box, fix)
	}
	return nil
}

package paddock

import (
	"fmt"
	"slices"
	"sync"

	"paddock/internal/audit"
	"paddock/internal/backendkit/optional"
	"paddock/internal/backendkit/program"
	"paddock/internal/util/termsafe"
)

// A Gap is a feature of Linux that a program in a box needed, and that the box's kernel lacks.
// A failure in that box may be the sandbox's and not the agent's.
type Gap struct {
	Box string `json:"box"`
	// Feature is a short phrase, such as "hardware watchpoints".
	Feature string `json:"feature"`
	// Backend names one of the run's backends that has the feature, if there is one.
	Backend string `json:"backend,omitempty"`
}

// String describes the gap to the user.
func (g Gap) String() string {
	return fmt.Sprintf("box %s needed a feature that its kernel lacks: %s; %s", g.Box, g.Feature, g.advice())
}

func (g Gap) advice() string {
	if g.Backend == "" {
		return "use a backend that runs boxes on Linux itself"
	}
	return fmt.Sprintf("use the %[1]s backend (PADDOCK_BACKEND=%[1]s), without gVisor as the runtime", g.Backend)
}

// maxGaps bounds the gaps that one sandbox keeps and records.
const maxGaps = 100

// A gapList collects the gaps that a sandbox's boxes have met.
type gapList struct {
	// record writes a new gap to the audit log.
	record func(Gap)
	// backend is the one to recommend.
	backend string

	mu        sync.Mutex
	reporters []gapReporter
	gaps      []Gap
}

type gapReporter struct {
	box string
	optional.GapReporter
}

func (s *Sandbox) newGapList() *gapList {
	list := &gapList{record: func(g Gap) {
		// Run.Close reports what the log lacks.
		_ = s.record(audit.Record{Kind: audit.KindGap, Box: g.Box, Gap: &audit.Gap{Feature: g.Feature, Backend: g.Backend}})
	}}
	for _, b := range s.run.options.Backends {
		if _, full := b.(optional.FullKernel); full {
			list.backend = b.Name()
			break
		}
	}
	return list
}

// follow adds a box to those that collect asks.
func (l *gapList) follow(box string, reporter optional.GapReporter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reporters = append(l.reporters, gapReporter{box, reporter})
}

// collect asks every box for its gaps, and records those that are new.
func (l *gapList) collect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, reporter := range l.reporters {
		for _, feature := range reporter.Gaps() {
			l.addLocked(reporter.box, feature)
		}
	}
}

// finish collects for the last time, before the boxes are removed.
func (l *gapList) finish() {
	l.collect()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reporters = nil
}

func (l *gapList) add(box, feature string) Gap {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.addLocked(box, feature)
}

func (l *gapList) addLocked(box, feature string) Gap {
	gap := Gap{Box: box, Feature: feature, Backend: l.backend}
	if len(l.gaps) < maxGaps && !slices.Contains(l.gaps, gap) {
		l.gaps = append(l.gaps, gap)
		l.record(gap)
	}
	return gap
}

func (l *gapList) list() []Gap {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.gaps)
}

// Gaps returns the gaps that this box had met by the end of the sandbox's latest command. [Sandbox.Info] has them up to now.
func (b *Box) Gaps() []Gap {
	return slices.DeleteFunc(b.sandbox.gaps.list(), func(g Gap) bool { return g.Box != b.name })
}

// CheckProgram is for a file that a task gives its agent, before the agent starts. It returns
// [ErrInvalid] if content is an executable that this box cannot run and a plain container
// could, since the agent would fail for no fault of its own. The name is for the message.
func (b *Box) CheckProgram(name string, content []byte) error {
	checker, ok := b.held.(optional.ProgramChecker)
	p := program.Identify(content)
	if !ok || p == nil || !checker.CannotRun(p) {
		return nil
	}
	gap := b.sandbox.gaps.add(b.name, p.Feature())
	return invalid("the sample's file %s cannot run in box %s, whose kernel has no support for %s; %s",
		termsafe.Line(name), b.name, gap.Feature, gap.advice())
}

package paddock

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"paddock/internal/audit"
	"paddock/internal/isolation/tooling"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

var toolName = regexp.MustCompile(`^[^\s*?\[\],]+$`)

// toolingProblems lists what is wrong with a spec's tools and commands.
func toolingProblems(s *spec.Spec) (found []spec.Problem) {
	for i, name := range s.Tools {
		if !toolName.MatchString(name) {
			found = append(found, s.Origin.Item("x-paddock.tools", i, "%q is not the name of one tool; list each by its exact name", name))
		}
	}
	for i, rule := range s.Commands {
		if err := tooling.Check(rule); err != nil {
			found = append(found, s.Origin.Item("x-paddock.commands", i, "%v", err))
		}
	}
	return found
}

// tools names what a model may call, if the tooling level permits some and not all.
func (p *plan) tools() []string {
	if p.profile.T != 1 {
		return nil
	}
	return slices.Clone(p.exits.Spec.Tools)
}

// permit returns an error for a command that the tooling level forbids.
func (b *Box) permit(c *Command) error {
	p := b.sandbox.plan
	if p.profile.T == 0 || c.Trusted || c.self {
		return nil
	} else if p.profile.T == 2 {
		return fmt.Errorf("%w: T2 permits no command", ErrForbidden)
	}
	if !slices.ContainsFunc(p.exits.Spec.Commands, func(rule []string) bool { return tooling.Match(rule, c.Args) }) {
		return fmt.Errorf("%w: T1 permits only the listed commands, and %s with these arguments is not one", ErrForbidden, termsafe.Line(c.Args[0]))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if !tooling.Harmless(name, c.Env[name]) {
			return fmt.Errorf("%w: T1 does not let a command set %s", ErrForbidden, termsafe.Line(name))
		}
	}
	return nil
}

// A ToolRecord is what an evaluation has seen of one of the model's tools.
type ToolRecord = audit.Tool

// RecordTool adds to the audit log. Paddock sees only commands, so at T1 and T2
// its caller must reject every tool that [Info] does not list, and say so here.
func (s *Sandbox) RecordTool(t ToolRecord) error {
	rejected := t.Verdict == "rejected" && t.Where == ""
	outside := t.Verdict == "outside" && (t.Where == "evaluation" || t.Where == "provider")
	if t.Name == "" || !rejected && !outside {
		return invalid(`give a tool's name, and the verdict "rejected", or "outside" with "evaluation" or "provider" as where`)
	}
	return s.record(audit.Record{Kind: audit.KindTool, Tool: &t})
}

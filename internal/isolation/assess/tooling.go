package assess

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"paddock/internal/isolation/tooling"
	"paddock/internal/run/fault"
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

// Tools names what a model may call, if the tooling level permits some tools and not all.
func (r *Result) Tools() []string {
	if r.Profile.T != 1 {
		return nil
	}
	return slices.Clone(r.Spec().Tools)
}

// PermitCommand returns an error if the tooling level forbids the model to run a command. Args must not be empty.
func (r *Result) PermitCommand(args []string, env map[string]string) error {
	switch r.Profile.T {
	case 0:
		return nil
	case 2:
		return fmt.Errorf("%w: T2 permits no command", fault.ErrForbidden)
	}
	if !slices.ContainsFunc(r.Spec().Commands, func(rule []string) bool { return tooling.Match(rule, args) }) {
		return fmt.Errorf("%w: T1 permits only the listed commands, and %s with these arguments is not one",
			fault.ErrForbidden, termsafe.Line(args[0]))
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if !tooling.SafeVariable(name, env[name]) {
			return fmt.Errorf("%w: T1 does not let a command set %s", fault.ErrForbidden, termsafe.Line(name))
		}
	}
	return nil
}

package container

import "paddock/spec"

// Refuser returns a function that, if when is true, adds a problem with one of the box's keys to problems.
func Refuser(problems *[]spec.Problem, s *spec.Spec, b *spec.Box) func(when bool, key, format string, args ...any) {
	return func(when bool, key, format string, args ...any) {
		if when {
			*problems = append(*problems, s.Origin.Problem(b.Key(key), format, args...))
		}
	}
}

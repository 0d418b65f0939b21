package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// An Origin records the file that a Spec was loaded from.
type Origin struct {
	File string
	// Lines gives the line of each key, such as "services.default.image".
	Lines map[string]int
	// Items gives the lines of the items in each key's list.
	Items map[string][]int
	// Keys translates a compose file's keys, by which all code names a setting, into
	// this file's keys. It is empty for a compose file.
	Keys map[string]string
	// Refused lists keys that a Spec cannot express. They stop it from
	// starting, and are reported together with a backend's own objections.
	Refused []Problem
	// Notes lists keys that were ignored as harmless or changed in meaning.
	Notes []Problem
	// Absent lists the host's variables and files that boxes were to be given, and
	// that this machine lacks. They stop a start, but not a rating.
	Absent []Problem
	// Findings lists the weaknesses that can be seen in the file but not in the Spec.
	Findings []Finding
}

// A Problem is a message about one key of a file. Key and Line are zero if they are not known.
type Problem struct {
	Key     string
	Line    int
	Message string
}

// Problem returns a Problem about key. Its line is that of the key or, if the file
// lacks the key, that of its nearest parent.
func (o *Origin) Problem(key, format string, args ...any) Problem {
	key = cmp.Or(o.Keys[key], key)
	p := Problem{Key: key, Message: fmt.Sprintf(format, args...)}
	for key != "" && p.Line == 0 {
		p.Line = o.Lines[key]
		key = key[:max(strings.LastIndexByte(key, '.'), 0)]
	}
	return p
}

// Item returns a Problem about one item of the list at key.
func (o *Origin) Item(key string, index int, format string, args ...any) Problem {
	p := o.Problem(key, format, args...)
	if lines := o.Items[key]; index < len(lines) {
		p.Line = lines[index]
	}
	return p
}

// Describe formats p as "file:line: key: message", without the parts it lacks.
func (o *Origin) Describe(p Problem) string {
	place := o.File
	if place != "" && p.Line > 0 {
		place = fmt.Sprintf("%s:%d", place, p.Line)
	}
	parts := []string{place, p.Key, p.Message}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}

// Refuse returns an *Error for the problems, or nil if there are none.
func (o *Origin) Refuse(problems ...Problem) error {
	if len(problems) == 0 {
		return nil
	}
	problems = slices.Clone(problems)
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{File: o.File, Problems: slices.Compact(problems)}
}

// An Error lists every reason why a spec cannot be loaded or started as it is.
type Error struct {
	File     string
	Problems []Problem
}

// Error returns one line for each problem.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, p := range e.Problems {
		lines[i] = (&Origin{File: e.File}).Describe(p)
	}
	return strings.Join(lines, "\n")
}

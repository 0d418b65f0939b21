package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Compose writes rules, given by box, as lines of a compose file: for each
// service, or else for the whole sandbox.
func Compose(rules map[string][]string, services bool) string {
	var text strings.Builder
	write := func(indent string, list []string) {
		fmt.Fprintf(&text, "%sx-paddock:\n%[1]s  allow:", indent)
		if len(list) == 0 {
			text.WriteString(" []")
		}
		for _, rule := range slices.Compact(slices.Sorted(slices.Values(list))) {
			fmt.Fprintf(&text, "\n%s    - %q", indent, rule)
		}
		text.WriteString("\n")
	}
	if !services || len(rules) == 0 {
		write("", slices.Concat(slices.Collect(maps.Values(rules))...))
		return text.String()
	}
	text.WriteString("services:\n")
	for _, box := range slices.Sorted(maps.Keys(rules)) {
		fmt.Fprintf(&text, "  %s:\n", box)
		write("    ", rules[box])
	}
	return text.String()
}

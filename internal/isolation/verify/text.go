package verify

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"paddock/internal/util/termsafe"
)

// printable bounds text that may come from a box, and makes it one printable line.
func printable(s string) string {
	bounded := fmt.Sprintf("%.2000s", s)
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(termsafe.Text(bounded))
}

// firstFew lists the first few distinct items, each cut to a bounded length, and counts the rest.
func firstFew(items []string) string {
	const maxShown = 6
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	shown := make([]string, min(len(items), maxShown))
	for i := range shown {
		shown[i] = fmt.Sprintf("%.100s", items[i])
	}
	if len(items) > maxShown {
		shown = append(shown, fmt.Sprintf("and %d more", len(items)-maxShown))
	}
	return strings.Join(shown, ", ")
}

// sanitizeVersions drops the versions that are unknown, and makes the others printable.
func sanitizeVersions(versions map[string]string) {
	maps.DeleteFunc(versions, func(_, version string) bool { return version == "" })
	for name, version := range versions {
		versions[name] = termsafe.Line(version)
	}
}

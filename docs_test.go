package paddock

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	link, heading, dropped := regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	top, _ := filepath.Glob("*.md")
	manual, _ := filepath.Glob("docs/*.md")
	if len(top) == 0 || len(manual) == 0 {
		t.Fatal("there are no pages")
	}
	for _, page := range append(top, manual...) {
		text, _ := os.ReadFile(page)
		for _, m := range link.FindAllStringSubmatch(string(text), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			content, _ := os.ReadFile(target)
			_, err := os.Stat(target)
			if err != nil || m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(string(content), -1), func(h []string) bool {
				return strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			}) {
				t.Errorf("%s has a broken link %s", page, m[0][1:])
			}
		}
	}
}

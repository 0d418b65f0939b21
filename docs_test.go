package paddock_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	// localLink matches a link without a scheme. Its groups are the file and the anchor.
	localLink   = regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	top, _ := filepath.Glob("*.md")
	manual, _ := filepath.Glob("docs/*.md")
	if len(top) == 0 || len(manual) == 0 {
		t.Fatal("there are no pages")
	}
	for _, page := range append(top, manual...) {
		text, _ := os.ReadFile(page)
		for _, link := range localLink.FindAllStringSubmatch(string(text), -1) {
			file, anchor := link[1], link[2]
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !hasAnchor(target, anchor) {
				t.Errorf("%s has a broken link %s", page, link[0][1:])
			}
		}
	}
}

func hasAnchor(page, anchor string) bool {
	text, _ := os.ReadFile(page)
	for _, match := range heading.FindAllStringSubmatch(string(text), -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		if strings.ReplaceAll(words, " ", "-") == anchor {
			return true
		}
	}
	return false
}

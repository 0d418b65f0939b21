package compose

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"paddock/internal/testing/tier"
)

// The corpus has real files from public repositories. Each must load, or be refused with its line.
func TestCorpus(t *testing.T) {
	const corpus = "../../../shared/corpus/compose"
	files, _ := filepath.Glob(corpus + "/*/*compose*.y*ml")
	if _, err := os.Stat(corpus); err != nil {
		tier.NotApplicable(t, "the corpus is not beside the checkout")
	}
	hasLine := regexp.MustCompile(`ya?ml:\d+: `)
	loaded := 0
	for _, file := range files {
		s, err := Load(t.Context(), Source{Path: file})
		if err == nil {
			loaded++
			err = s.Origin.Refuse(s.Origin.Refused...)
		}
		if err != nil {
			t.Log(err)
			if !hasLine.MatchString(err.Error()) {
				t.Errorf("no line in: %v", err)
			}
		}
	}
	if len(files) != 69 || loaded < 55 {
		t.Errorf("%d of %d files load; docker compose accepts 55 of 69", loaded, len(files))
	}
}

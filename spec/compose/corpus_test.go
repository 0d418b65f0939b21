package compose

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// Real files from public repositories. Each loads, or is refused with its line.
func TestCorpus(t *testing.T) {
	const corpus = "../../../shared/corpus/compose"
	files, _ := filepath.Glob(corpus + "/*/*compose*.y*ml")
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("the corpus is not beside the checkout")
	}
	placed, loaded := regexp.MustCompile(`ya?ml:\d+: `), 0
	for _, file := range files {
		s, err := Load(t.Context(), Source{Path: file})
		if err == nil {
			loaded++
			err = s.Origin.Refuse(s.Origin.Refused...)
		}
		if err != nil {
			t.Log(err)
			if !placed.MatchString(err.Error()) {
				t.Errorf("no line in: %v", err)
			}
		}
	}
	if len(files) != 69 || loaded < 55 {
		t.Errorf("%d of %d files load; docker compose accepts 55 of 69", loaded, len(files))
	}
}

package compose

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnIncludedAllowlistIsNotDropped(t *testing.T) {
	for policy, want := range map[string]string{"": "[]", "x-paddock: {allow: []}": "inner.yaml has x-paddock at its top"} {
		dir := t.TempDir()
		for name, text := range map[string]string{
			"outer.yaml": "include: [{path: [inner.yaml]}]",
			"inner.yaml": "services: {default: {image: x}}\n" + policy,
		} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		content := []byte("include: ['${NAME}.yaml']\nx-paddock: {}")
		s, err := Load(t.Context(), Source{Dir: dir, Content: content, Env: map[string]string{"NAME": "outer"}})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(s.Check()); !strings.Contains(got, want) {
			t.Errorf("with %q: got %s, want %s", policy, got, want)
		}
	}
}

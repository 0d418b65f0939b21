package build

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"paddock/spec"
)

func TestVersionFollowsTheInputs(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) {
		t.Helper()
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("Dockerfile", "FROM scratch")
	write(".dockerignore", "*.log\nDockerfile")
	builder := Builder{Host: "unix://" + filepath.Join(t.TempDir(), "no-engine.sock")}
	box := &spec.Box{Build: &spec.Build{Context: dir}}
	last := builder.Version(t.Context(), box)
	for _, edit := range []struct {
		name, content string
		changes       bool
	}{
		{"run.log", "ignored", false},
		{"Dockerfile", "FROM scratch\nCOPY . /", true},
		{"data", "new", true},
		{"data", "edited", true},
		{".dockerignore", "", true},
	} {
		write(edit.name, edit.content)
		now := builder.Version(t.Context(), box)
		if changed := now != last; changed != edit.changes {
			t.Errorf("after writing %q to %s: changed is %t", edit.content, edit.name, changed)
		}
		last = now
	}
}

func TestBaseImages(t *testing.T) {
	const dockerfile = "ARG TAG=1\nARG NAME=a\nfrom --platform=linux/amd64 ${NAME}:$TAG AS x\nCOPY --from=tools /a /b"
	got := baseImages(dockerfile, map[string]string{"TAG": "2"})
	if want := []string{"a:2", "tools"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

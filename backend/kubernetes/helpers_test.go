package kubernetes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock/spec"
	"paddock/spec/compose"
	"paddock/spec/values"
)

// The files named lab_*_test.go need the lab's cluster. The other tests need nothing,
// and those that talk to an API server use the one in fake_server_test.go.

const labImage = "paddock-lab:latest"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.500v, want %.500v", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func contains(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("got %.2000q, want %q in it", fmt.Sprint(got), part)
		}
	}
}

func as[E error](t *testing.T, err error) E {
	t.Helper()
	typed, ok := errors.AsType[E](err)
	if !ok {
		t.Fatalf("got error %v (%[1]T), want a %T", err, typed)
	}
	return typed
}

// writeFiles writes files, given as names and contents in turn, and returns their
// directory. It drops tabs, and replaces IMAGE with the lab's image.
func writeFiles(t *testing.T, files ...string) string {
	dir := t.TempDir()
	replacer := strings.NewReplacer("\t", "", "IMAGE", labImage)
	for i := 0; i < len(files); i += 2 {
		name := filepath.Join(dir, files[i])
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		must(t, os.WriteFile(name, []byte(replacer.Replace(files[i+1])), 0o644))
	}
	return dir
}

// loadCompose loads a compose file in which *box is an idle service.
func loadCompose(t *testing.T, text string, files ...string) *spec.Spec {
	t.Helper()
	dir := writeFiles(t, append(files, "compose.yaml", "x-box: &box {image: IMAGE, command: sleep infinity}\n"+text)...)
	s, err := compose.Load(t.Context(), compose.Source{Path: "compose.yaml", Dir: dir})
	must(t, err)
	return s
}

func loadValues(t *testing.T, text string) *spec.Spec {
	t.Helper()
	s, err := values.Load(writeFiles(t, "values.yaml", text), "values.yaml")
	must(t, err)
	return s
}

const twoServices = "services: {default: *box, other: *box}"

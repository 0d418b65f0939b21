package paddock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"paddock/spec"
	"paddock/spec/compose"
	"paddock/spec/proxmox"
	"paddock/spec/values"
)

const oneService = "services:\n  default:\n    image: a\n"

// numbered repeats format, in which %[1]d counts from 0 and %[2]d from 1.
func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

// loadAmong writes files to a folder, and loads the one called first with the loader that its name implies.
func loadAmong(t *testing.T, first string, files map[string]string) (*spec.Spec, error) {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	switch first {
	case "values.yaml":
		return values.Load(dir, first)
	case "proxmox.yaml":
		return proxmox.Load(proxmox.Source{Path: first, Dir: dir})
	}
	return compose.Load(t.Context(), compose.Source{Path: first, Dir: dir})
}

// These 200 services have more paths between them than could ever be walked.
func TestManyPathsBetweenServices(t *testing.T) {
	text := "services:\n  s0: {image: a}\n  s1: {image: a}\n"
	for i := 2; i < 200; i++ {
		text += fmt.Sprintf("  s%d: {image: a, depends_on: [s%d], links: [s%d]}\n", i, i-1, i-2)
	}
	s, err := loadAmong(t, "c.yaml", map[string]string{"c.yaml": text})
	if err != nil || len(s.Check()) > 0 || len(s.Box("s199").DependsOn) != 2 {
		t.Fatalf("got %v", err)
	}
	text = strings.Replace(text, "s0: {image: a}", "s0: {image: a, depends_on: [s199]}", 1)
	if _, err := loadAmong(t, "c.yaml", map[string]string{"c.yaml": text}); !strings.Contains(fmt.Sprint(err), "dependency cycle") {
		t.Errorf("with a cycle, got %v", err)
	}
}

func TestFilesThatGrowAreRefusedAtALimit(t *testing.T) {
	longList := "[" + strings.Repeat("a,", 2_000_000) + "a]"
	manyKeys := numbered(45_000, "      V%[1]d: x\n")
	doubling := "A0=xxxxxxxx\n" + numbered(24, "A%[2]d=${A%[1]d}${A%[1]d}\n")
	includes := map[string]string{"c.yaml": "include: [0.yaml]", "12.yaml": oneService}
	for i := range 12 {
		includes[fmt.Sprint(i, ".yaml")] = fmt.Sprintf("include: [%[1]d.yaml, %[1]d.yaml]", i+1)
	}
	for name, c := range map[string]struct {
		first string
		files map[string]string
		limit string
	}{
		"variables":     {"c.yaml", map[string]string{"c.yaml": oneService + "    environment:\n" + manyKeys}, "5000"},
		"list":          {"c.yaml", map[string]string{"c.yaml": oneService + "    command: " + longList}, "250000"},
		"included list": {"c.yaml", map[string]string{"c.yaml": "include: [b.yaml]", "b.yaml": "x-list: " + longList}, "250000"},
		"extended keys": {"c.yaml", map[string]string{
			"c.yaml": oneService + "    extends: {file: b.yaml, service: default}", "b.yaml": manyKeys,
		}, "5000"},
		"includes": {"c.yaml", includes, "200"},
		"env file of an include": {"c.yaml", map[string]string{
			"c.yaml": "include: [{path: b.yaml, env_file: e}]", "b.yaml": oneService, "e": doubling,
		}, "32 MiB"},
		"extends": {"c.yaml", map[string]string{
			"c.yaml": oneService + "    dns_search:\n" + numbered(2000, "    - d%[1]d\n") + numbered(99, "  s%[1]d: {extends: default}\n"),
		}, "100000"},
		"port range": {"c.yaml", map[string]string{"c.yaml": oneService + "    ports: [1-65535]"}, "100000"},
		"nested defaults": {"c.yaml", map[string]string{
			"c.yaml": oneService + "    user: " + strings.Repeat("${A:-", 2000) + strings.Repeat("}", 2000),
		}, "1000"},
		"env file":    {"c.yaml", map[string]string{"c.yaml": oneService + "    env_file: e", "e": doubling}, "32 MiB"},
		".env":        {"c.yaml", map[string]string{"c.yaml": oneService, ".env": doubling}, "32 MiB"},
		"services":    {"c.yaml", map[string]string{"c.yaml": oneService + numbered(500, "  s%[1]d: {image: a}\n")}, "500"},
		"values list": {"values.yaml", map[string]string{"values.yaml": "allowDomains: " + longList}, "250000"},
		"values rules": {"values.yaml", map[string]string{
			"values.yaml": "allowDomains:\n" + numbered(500, "- h%[1]d.allowed.test\n") +
				"allowDomainsPorts:\n" + numbered(500, "- port: 1%[1]d\n"),
		}, "20000"},
		"proxmox keys": {"proxmox.yaml", map[string]string{"proxmox.yaml": manyKeys}, "5000"},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			s, err := loadAmong(t, c.first, c.files)
			runtime.ReadMemStats(&after)
			if err == nil {
				err = s.Origin.Refuse(s.Check()...)
			}
			said := fmt.Sprint(err)
			if !strings.Contains(said, "limit of "+c.limit) && !strings.Contains(said, "limit is "+c.limit) {
				t.Errorf("got %.300s", said)
			}
			if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated > 300 {
				t.Errorf("the refusal allocated %d MiB", allocated)
			}
		})
	}
}

func TestCancellingEndsALoad(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "compose.yaml")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	loaded := make(chan error)
	go func() {
		_, err := compose.Load(ctx, compose.Source{Path: pipe})
		loaded <- err
	}()
	writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // returns once the load has opened the pipe
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	cancel()
	if err := <-loaded; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

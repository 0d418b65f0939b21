package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAuditFindsTheRunOfASample(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PADDOCK_AUDIT_DIR", dir)
	log, err := os.ReadFile("../../audit/testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	older := filepath.Join(dir, "aaaa.jsonl")
	// The newer log is broken, so reading it for the sample would fail.
	newer := strings.ReplaceAll(string(log), `"sample":"7"`, `"sample":"1"`)
	for _, err := range []error{
		os.WriteFile(older, log, 0o600),
		os.Chtimes(older, time.Time{}, time.Now().Add(-time.Hour)),
		os.WriteFile(filepath.Join(dir, "bbbb.jsonl"), []byte(newer), 0o600),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for args, want := range map[string]string{
		"--sample 7 --kind close": "",
		"--sample 17":             "no sandbox has sample=17 in the latest run, bbbb,",
		"aaaa --sample 1":         "run aaaa has no sandbox with sample=1",
		"aaaa --sandbox ffff":     "run aaaa has no sandbox with the id ffff",
		"aaaa --box web2":         `run aaaa has no box "web2"`,
	} {
		cmd := new(app).audit()
		cmd.SilenceErrors = true
		cmd.SilenceUsage = true
		cmd.SetArgs(strings.Fields(args))
		err := cmd.ExecuteContext(t.Context())
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("audit %s: got %v, want %q", args, err, want)
		}
	}
}

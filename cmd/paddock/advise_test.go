package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"paddock/internal/testing/tier"
)

func TestAdviseOnATerminal(t *testing.T) {
	tier.Declare(t, tier.Quick)
	out := filepath.Join(t.TempDir(), "eval")
	for _, quit := range []struct {
		keys, says string
		code       int
	}{{"\x04", "pass --host", 2}, {"\x03", "", 130}} {
		s := onTerminal(t, "advise", "--tools", "code", "--out", out)
		s.expect("", "host> ")
		s.expect(quit.keys, quit.says)
		s.expectExit(quit.code)
	}
	if _, err := os.Stat(out); err == nil {
		t.Error("a starter was written without the answers")
	}

	s := onTerminal(t, "advise", "--out", out)
	s.expect("", "tools> ")
	for _, bad := range []string{"", "0", "4", "maybe"} {
		s.expect(bad+"\r", "type a number from 1 to 3, or none, fixed or code")
	}
	s.expect("3\r", "host> ")
	s.expect(" Scale \r", "network> ")
	s.expect("listed\r", "allow> ")
	s.expect("https://packages.example/simple\r", `write "packages.example"`)
	s.expect("packages.example, git.example:22\r", "Profile: T0.H2.N1")
	s.expect("", "PADDOCK_BACKEND=kubernetes inspect eval task.py")
	s.expectExit(0)
	if config, err := os.ReadFile(filepath.Join(out, "compose.yaml")); !strings.Contains(string(config), `- "git.example:22"`) {
		t.Errorf("%v\n%s", err, config)
	}

	s = onTerminal(t, "advise")
	s.expect("none\r", "Profile: T2")
	s.expectExit(0)
}

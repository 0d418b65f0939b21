package main

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"paddock/internal/testing/tier"
)

// A screen is a program on a real terminal.
type screen struct {
	*testing.T
	*os.File
	cmd *exec.Cmd
}

func onTerminal(t *testing.T, args ...string) *screen {
	s := &screen{T: t, cmd: exec.CommandContext(t.Context(), "paddock", args...)}
	var err error
	if s.File, err = pty.StartWithSize(s.cmd, &pty.Winsize{Rows: 30, Cols: 100}); err != nil {
		t.Fatal(err)
	}
	watchdog := time.AfterFunc(time.Minute, func() { _ = s.cmd.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		s.Close()
	})
	return s
}

// expect types keys, and reads the screen until it shows want.
func (s *screen) expect(keys, want string) {
	s.Helper()
	_, _ = io.WriteString(s, keys)
	var seen []byte
	buf := make([]byte, 1)
	for !strings.Contains(string(seen), want) {
		if _, err := s.Read(buf); err != nil {
			s.Fatalf("after %q the screen has %q, without %q", keys, seen, want)
		}
		seen = append(seen, buf[0])
	}
}

// expectExit waits for the program to end with this code.
func (s *screen) expectExit(code int) {
	s.Helper()
	err := s.cmd.Wait()
	if s.cmd.ProcessState.ExitCode() != code {
		s.Errorf("%v, want exit code %d", err, code)
	}
}

func TestTerminal(t *testing.T) {
	tier.Declare(t, tier.Quick)
	useTempDirs(t)
	out, err := exec.Command("paddock", "up", "--image", "localhost/paddock-host").Output()
	if err != nil {
		t.Fatal(err)
	}
	id := strings.TrimSpace(string(out))
	defer func() { _ = exec.Command("paddock", "down", id).Run() }()

	s := onTerminal(t, "shell", id)
	s.expect("", "# ")
	s.expect("stty size\r", "30 100")
	// Before each prompt readline reads the size and writes it back, which would undo a change in between.
	s.expect("", "# ")
	if err := pty.Setsize(s.File, &pty.Winsize{Rows: 41, Cols: 132}); err != nil {
		t.Fatal(err)
	}
	s.expect("until stty size | grep 132; do sleep 0.05; done\r", "41 132")
	// The program that prints is the one that waits, since a shell can lose a signal while it runs another.
	s.expect("echo ready$((6*7)) >/tmp/word; cat /tmp/word -\r", "ready42")
	s.expect("\x03", "# ")
	s.expect("echo code $?; exit 5\r", "code 130")
	s.expectExit(5)

	// Without a terminal of its own, a box cannot drive ours.
	onTerminal(t, "exec", id, "printf", `\033[2Jtext`).expect("", strings.Trim(strconv.Quote("\x1b[2Jtext"), `"`))
	onTerminal(t, "exec", "-t", id, "printf", `\033[2Jtext`).expect("", "\x1b[2Jtext")
}

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"

	"paddock/internal/testing/testimage"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"paddock": main}) }

func settings(cache, state string) []string {
	// The race detector's pause at exit would be paid by every command.
	return []string{"PADDOCK_BACKEND=embedded", "PADDOCK_CACHE_DIR=" + cache, "PADDOCK_STATE_DIR=" + state, "GORACE=atexit_sleep_ms=0"}
}

func freshFolders(t *testing.T) {
	for _, v := range settings(t.TempDir(), t.TempDir()) {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
}

func TestScripts(t *testing.T) {
	cache := t.TempDir()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, settings(cache, filepath.Join(env.WorkDir, "state"))...)
			env.Setenv("HOST", "localhost/paddock-host")
			env.Defer(func() {
				cleanup := exec.Command("paddock", "cleanup", "--kept")
				cleanup.Env = env.Vars
				_ = cleanup.Run()
			})
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name != "lab" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return os.Getenv("PADDOCK_LAB_IMAGE") != "", nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE ARG... runs paddock and checks its exit code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				err := ts.Exec("paddock", args[1:]...)
				if got := strings.TrimPrefix(fmt.Sprint(err), "exit status "); got != args[0] {
					ts.Fatalf("exit code %s, want %s", got, args[0])
				}
			},
			// keep NAME puts what the last command printed in a variable.
			"keep": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
			// noruns waits until no run is on record.
			"noruns": func(ts *testscript.TestScript, _ bool, _ []string) {
				for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
					if runs, _ := filepath.Glob(ts.MkAbs("state/runs-v1/*")); len(runs) == 0 {
						return
					} else if time.Now().After(deadline) {
						ts.Fatalf("left: %v", runs)
					}
				}
			},
			// saveimage FILE writes the archive of an image without a shell.
			"saveimage": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), testimage.Saved(t, "bare:1", testimage.Bare(t)).Bytes(), 0o644))
			},
		},
	})
}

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
	t.Cleanup(func() { _, _ = watchdog.Stop(), s.Close() })
	return s
}

func (s *screen) expect(keys, want string) {
	s.Helper()
	_, _ = io.WriteString(s, keys)
	var seen []byte
	for buf := make([]byte, 1); !strings.Contains(string(seen), want); seen = append(seen, buf[0]) {
		if _, err := s.Read(buf); err != nil {
			s.Fatalf("after %q the screen has %q, without %q", keys, seen, want)
		}
	}
}

func TestTerminal(t *testing.T) {
	freshFolders(t)
	out, err := exec.Command("paddock", "up", "--image", "localhost/paddock-host").Output()
	if err != nil {
		t.Fatal(err)
	}
	id := strings.TrimSpace(string(out))
	defer func() { _ = exec.Command("paddock", "down", id).Run() }()

	s := onTerminal(t, "shell", id)
	s.expect("", "# ")
	s.expect("stty size\r", "30 100")
	if err := pty.Setsize(s.File, &pty.Winsize{Rows: 41, Cols: 132}); err != nil {
		t.Fatal(err)
	}
	s.expect("until stty size | grep 132; do sleep 0.05; done\r", "41 132")
	s.expect("sh -c 'echo $((6*7)); exec sleep 600'\r", "42")
	s.expect("\x03", "# ")
	s.expect("echo code $?; exit 5\r", "code 130")
	if err := s.cmd.Wait(); s.cmd.ProcessState.ExitCode() != 5 {
		t.Errorf("the shell's exit code was not passed on: %v", err)
	}

	// Without a terminal of its own, a box cannot drive ours.
	onTerminal(t, "exec", id, "printf", `\033[2Jtext`).expect("", strings.Trim(strconv.Quote("\x1b[2Jtext"), `"`))
	onTerminal(t, "exec", "-t", id, "printf", `\033[2Jtext`).expect("", "\x1b[2Jtext")
}

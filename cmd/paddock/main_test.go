package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"paddock/internal/testing/testimage"
	"paddock/internal/testing/tier"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"paddock": main}) }

func settings(cache, state string) []string {
	// The race detector's pause at exit would be paid by every command.
	return []string{"PADDOCK_BACKEND=embedded", "PADDOCK_CACHE_DIR=" + cache, "PADDOCK_STATE_DIR=" + state, "GORACE=atexit_sleep_ms=0"}
}

// useTempDirs gives the commands that a test runs an empty cache and state directory.
func useTempDirs(t *testing.T) {
	for _, v := range settings(t.TempDir(), t.TempDir()) {
		name, value, _ := strings.Cut(v, "=")
		t.Setenv(name, value)
	}
}

func TestScripts(t *testing.T) {
	tier.Declare(t, tier.Quick)
	runScripts(t, "testdata")
}

// These scripts run probes that aim at the machine's own addresses, so they run only in the lab.
func TestLabScripts(t *testing.T) {
	tier.Declare(t, tier.Lab)
	if os.Getenv("PADDOCK_LAB_IMAGE") == "" {
		t.Skip("this needs the lab; use lab/run")
	}
	runScripts(t, "testdata/lab")
}

func runScripts(t *testing.T, dir string) {
	cache := t.TempDir()
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, settings(cache, filepath.Join(env.WorkDir, "state"))...)
			env.Setenv("HOST", "localhost/paddock-host")
			env.Values[testKey{}] = t
			env.Defer(func() {
				cleanup := exec.Command("paddock", "cleanup", "--kept")
				cleanup.Env = env.Vars
				_ = cleanup.Run()
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "keep": keep, "noruns": noRuns, "saveimage": saveImage,
		},
	})
}

// "exits CODE ARG..." runs paddock and checks its exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec("paddock", args[1:]...)
	if got := strings.TrimPrefix(fmt.Sprint(err), "exit status "); got != args[0] {
		ts.Fatalf("exit code %s, want %s", got, args[0])
	}
}

// "keep NAME" puts what the last command printed in a variable.
func keep(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
}

// "noruns" waits until no run is on record.
func noRuns(ts *testscript.TestScript, _ bool, _ []string) {
	deadline := time.Now().Add(time.Minute)
	for {
		runs, _ := filepath.Glob(ts.MkAbs("state/runs-v1/*"))
		if len(runs) == 0 {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("left: %v", runs)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// "saveimage FILE" writes the archive of an image without a shell.
func saveImage(ts *testscript.TestScript, _ bool, args []string) {
	t := ts.Value(testKey{}).(*testing.T)
	archive := testimage.Saved(t, "bare:1", testimage.Bare(t))
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), archive.Bytes(), 0o644))
}

// testKey is the key of the test that runs a script, among the script's values.
type testKey struct{}

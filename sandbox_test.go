package paddock_test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"paddock"
	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
	"paddock/internal/run/state"
	"paddock/spec"
)

func TestAnUnreachableRuntimeIsAFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, sandbox := failingRuntime().open(t)
		_, err := sandbox.Default().Exec(t.Context(), trueCommand)
		if !isFault(err) || !strings.Contains(err.Error(), "the engine is down") {
			t.Errorf("got %v", err)
		}
	})
}

func TestALostServiceIsAFaultOfTheWholeSandbox(t *testing.T) {
	for name, c := range map[string]struct {
		end   boxEnd
		fault string
	}{
		"evicted":              {boxEnd{err: errors.New("evicted")}, "box target was lost: evicted"},
		"stopped from outside": {boxEnd{exit: backend.Exit{Code: 143, Outside: true}}, "box target was stopped from outside"},
		"crashed by the agent": {end: boxEnd{exit: backend.Exit{Code: 139}}},
		"done":                 {},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &fakeBackend{ends: map[string]chan boxEnd{"target": make(chan boxEnd)}}
				run := f.newRun(t, paddock.Options{})
				sandbox := mustOpen(t, run, twoBoxes())
				f.ends["target"] <- c.end
				synctest.Wait()

				_, err := sandbox.Default().Exec(t.Context(), trueCommand)
				if c.fault == "" && err != nil || c.fault != "" && (!isFault(err) || !strings.Contains(err.Error(), c.fault)) {
					t.Errorf("in the default box: got %v, want the fault %q", err, c.fault)
				}
				if err := run.Close(); err != nil {
					t.Error(err)
				}
				if kinds, _ := readLog(t, run); strings.Count(kinds, "fault") != min(len(c.fault), 1) {
					t.Errorf("the log has %s", kinds)
				}
			})
		})
	}
}

// openEnded returns a box whose main process has exited. It must be called under testing/synctest.
func openEnded(t *testing.T, f *fakeBackend) *paddock.Box {
	t.Helper()
	f.ends = map[string]chan boxEnd{"default": make(chan boxEnd)}
	_, sandbox := f.open(t)
	f.ends["default"] <- boxEnd{exit: backend.Exit{Code: 1}}
	synctest.Wait()
	return sandbox.Default()
}

func isStopped(err error) bool {
	unavailable, ok := errors.AsType[*paddock.UnavailableError](err)
	return ok && !isFault(err) && unavailable.Code == paddock.CodeStopped
}

var scoringCommand = paddock.Command{Args: []string{"true"}, Scoring: true}

func TestScorersShareOneRevivalThatTheAgentCannotReach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := new(fakeBackend)
		box := openEnded(t, f)
		var scorers sync.WaitGroup
		for range 4 {
			scorers.Go(func() {
				if result, err := box.Exec(t.Context(), scoringCommand); err != nil || result.ExitCode != 0 {
					t.Errorf("a scorer got %+v, %v", result, err)
				}
			})
		}
		scorers.Wait()
		if count := f.revivals.Load(); count != 1 {
			t.Errorf("there were %d revivals", count)
		}
		if _, err := box.Exec(t.Context(), trueCommand); !isStopped(err) {
			t.Errorf("the agent got %v", err)
		}
	})
}

func TestARevivalThatFailsIsNeverAResult(t *testing.T) {
	for cause, expected := range map[error]func(error) bool{optional.ErrFilesLost: isStopped, errors.New("the engine is down"): isFault} {
		synctest.Test(t, func(t *testing.T) {
			box := openEnded(t, &fakeBackend{reviveErr: cause})
			if result, err := box.Exec(t.Context(), scoringCommand); !expected(err) {
				t.Errorf("after %q a scorer got %+v, %v", cause, result, err)
			}
		})
	}
}

// The host's own message may be longer than the limit. That must not be taken for a lie of the guest's.
func TestACommandWithoutDescriptorsFailsAsInAShell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeBackend{guest: func(conn net.Conn, tag uint64, _ *wire.Request) { answer(conn, tag, wire.Reply{Errno: "EMFILE"}) }}
		_, sandbox := f.open(t)
		result, err := sandbox.Default().Exec(t.Context(), paddock.Command{Args: []string{"true"}, OutputLimit: 6})
		if err != nil || result.ExitCode != 126 || string(result.Stderr.Data) != "files\n" {
			t.Errorf("got %+v, %v", result, err)
		}
	})
}

func TestTheProfileFollowsTheRules(t *testing.T) {
	run := new(fakeBackend).newRun(t, paddock.Options{})
	sandbox := mustOpen(t, run, twoBoxes())
	if got := sandbox.Info().Profile; got != "T0.H1.N2" {
		t.Errorf("with an empty list the profile is %s", got)
	}
	if err := sandbox.SetAllow(t.Context(), []string{"allowed.test"}); err != nil {
		t.Fatal(err)
	}
	if got := sandbox.Info().Profile; got != "T0.H1.N1" {
		t.Errorf("with one host the profile is %s", got)
	}

	withoutGateway := mustOpen(t, run, spec.ForImage("any"))
	if err := withoutGateway.SetAllow(t.Context(), nil); err != nil {
		t.Errorf("closing a closed network: %v", err)
	}
	if err := withoutGateway.SetAllow(t.Context(), []string{"allowed.test"}); !errors.Is(err, paddock.ErrInvalid) {
		t.Errorf("allowing a host without a gateway: %v", err)
	}
}

func TestABackendReservesNamesOfSnapshots(t *testing.T) {
	_, sandbox := new(fakeBackend).open(t)
	for name, want := range map[string]string{"taken": `other than "kept" and "taken"`, "free": "is a container"} {
		if err := sandbox.Snapshot(t.Context(), name); !errors.Is(err, paddock.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}

func TestASandboxHasOneIdentity(t *testing.T) {
	run, sandbox := new(fakeBackend).open(t)
	if run.Sandbox(sandbox.ID()) != sandbox || run.Sandboxes()[0] != sandbox || sandbox.Box("default") != sandbox.Default() {
		t.Error("two ways to the same thing give different pointers")
	}
	if run.Sandbox("absent") != nil || sandbox.Box("absent") != nil {
		t.Error("what does not exist is not nil")
	}
}

func TestAFailedRemovalIsRemembered(t *testing.T) {
	f := new(fakeBackend)
	options := paddock.Options{Backends: []backend.Backend{f}, StateDir: t.TempDir()}
	dead := f.newRun(t, options)
	lost := mustOpen(t, dead, spec.ForImage("any"))
	live := mustOpen(t, f.newRun(t, options), spec.ForImage("any"))

	f.stuck.Store(true)
	if err := dead.Close(); err == nil || !strings.Contains(err.Error(), lost.ID()) {
		t.Errorf("closing does not name the survivor: %v", err)
	}
	if all, _ := paddock.List(options); len(all) != 2 || !all[0].Abandoned || all[1].Abandoned {
		t.Errorf("listed %+v", all)
	}
	if removed, err := paddock.Cleanup(t.Context(), options); err == nil || len(removed) > 0 {
		t.Errorf("while the engine refuses: %v, %v", removed, err)
	}

	f.stuck.Store(false)
	if removed, err := paddock.Cleanup(t.Context(), options); err != nil || len(removed) != 1 || removed[0].ID != lost.ID() {
		t.Errorf("afterwards: %v, %v", removed, err)
	}
	runs, _ := state.Runs(options.StateDir)
	if all, _ := paddock.List(options); len(runs) != 1 || len(all) != 1 || all[0].ID != live.ID() {
		t.Errorf("the live run should be all that is left: %+v", all)
	}
}

func TestClosingARunSaysIfWhatWasLearntIsLost(t *testing.T) {
	for _, lost := range []bool{false, true} {
		dir := t.TempDir()
		run := new(fakeBackend).newRun(t, paddock.Options{LearnFile: filepath.Join(dir, "allow.yaml")})
		mustOpen(t, run, twoBoxes())
		if lost {
			if err := os.Remove(dir); err != nil {
				t.Fatal(err)
			}
		}
		if err := run.Close(); errors.Is(err, os.ErrNotExist) != lost || !lost && err != nil {
			t.Errorf("with the directory lost: %t, got %v", lost, err)
		}
	}
}

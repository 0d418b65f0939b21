package paddock_test

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

// readLog returns the kinds of a run's records, with spaces between, and the records.
func readLog(t *testing.T, run *paddock.Run) (string, []*audit.Record) {
	t.Helper()
	log, err := os.Open(run.Audit().Path)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	var kinds []string
	var records []*audit.Record
	_, err = audit.Read(log, func(r *audit.Record) error {
		kinds = append(kinds, string(r.Kind))
		records = append(records, r)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(kinds, " "), records
}

func TestALogBeginsWithTheFirstRefusalAndOutlivesItsRun(t *testing.T) {
	f := new(fakeBackend)
	options := paddock.Options{Backends: []backend.Backend{f}, StateDir: t.TempDir()}
	dir := filepath.Join(options.StateDir, "audit-v1")
	run := f.newRun(t, options)
	if err := run.Prepare(t.Context(), spec.ForImage("any"), paddock.OpenOptions{Backend: "fake"}); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || run.Audit() != (paddock.AuditHead{}) {
		t.Fatalf("a run that started nothing has %+v (%v)", run.Audit(), err)
	}

	tooMuch := paddock.OpenOptions{Backend: "fake", Profile: "H3", Labels: map[string]string{"task": "t"}}
	refusal := run.Prepare(t.Context(), spec.ForImage("any"), tooMuch)
	if refusal == nil {
		t.Fatal("H3 was not refused")
	}
	if _, err := paddock.Cleanup(t.Context(), options); err != nil {
		t.Fatal(err)
	}
	if err := run.Close(); err != nil {
		t.Fatal(err)
	}
	kinds, records := readLog(t, run)
	if kinds != "begin refused end" || records[1].Error != refusal.Error() || records[1].Start.Labels["task"] != "t" {
		t.Errorf("got %s, with %+v", kinds, records[1])
	}
	for path, mode := range map[string]os.FileMode{dir: 0o700, filepath.Join(dir, run.ID()+".jsonl"): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != mode {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestACommandIsOnRecordBeforeItStarts(t *testing.T) {
	var run *paddock.Run
	seen := make(chan uint64, 8)
	f := &fakeBackend{guest: func(conn net.Conn, tag uint64, _ *wire.Request) {
		seen <- run.Audit().Sequence
		answer(conn, tag, wire.Reply{Done: true})
	}}
	run = f.newRun(t, paddock.Options{})
	s := spec.ForImage("any")
	s.Profile = "T2"
	box := mustOpen(t, run, s).Default()

	if _, err := box.Exec(t.Context(), paddock.Command{Args: []string{"setup"}, Trusted: true}); err != nil {
		t.Fatal(err)
	}
	_, refusal := box.Exec(t.Context(), trueCommand)
	if !errors.Is(refusal, paddock.ErrForbidden) {
		t.Fatalf("a command of the model's at T2: %v", refusal)
	}
	kinds, records := readLog(t, run)
	if kinds != "begin start open exec exit exec" || !records[3].Exec.Trusted || records[5].Error != refusal.Error() {
		t.Fatalf("got %s", kinds)
	}
	if at := <-seen; at != records[3].Sequence {
		t.Errorf("when the guest got the command, the log had %d records", at)
	}
	if len(seen) > 0 {
		t.Error("the forbidden command reached the guest")
	}
}

func TestAHealthCheckIsOnRecordOnceAndWithoutItsSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fakeBackend{guest: func(conn net.Conn, tag uint64, _ *wire.Request) {
			answer(conn, tag, wire.Reply{Done: true, Code: 1, Output: [2][]byte{[]byte("wrong password hunter2")}})
		}}
		run := f.newRun(t, paddock.Options{})
		s := spec.ForImage("any")
		s.Boxes[0].Health = &spec.Health{Command: []string{"login", "hunter2"}, Interval: time.Second}
		_, err := run.Open(t.Context(), s, paddock.OpenOptions{Backend: "fake"})
		if !isFault(err) || !strings.Contains(err.Error(), "wrong password") {
			t.Fatalf("got %v", err)
		}
		kinds, records := readLog(t, run)
		if kinds != "begin start probe open fault refused close" || !slices.Equal(records[2].Exec.Args, []string{"login"}) {
			t.Errorf("got %s", kinds)
		}
		if text, err := os.ReadFile(run.Audit().Path); err != nil || strings.Contains(string(text), "hunter2") {
			t.Errorf("the log is %s (%v)", text, err)
		}
	})
}

func TestEachFaultIsOnRecordOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := failingRuntime()
		run, sandbox := f.open(t)
		for range 5 {
			_, _ = sandbox.Default().Exec(t.Context(), trueCommand)
		}
		f.stuck.Store(true)
		for range 2 {
			_ = sandbox.Close()
		}
		f.stuck.Store(false)
		_ = run.Close()

		kinds, records := readLog(t, run)
		var faults []string
		for _, r := range records {
			if r.Kind == audit.KindFault {
				faults = append(faults, r.Error)
			}
		}
		if len(faults) < 2 || len(faults) > 3 || !strings.Contains(faults[0], "the engine is down") {
			t.Errorf("the faults are %q", faults)
		}
		if !strings.HasSuffix(kinds, "exit fault close end") {
			t.Errorf("the log has %s", kinds)
		}
	})
}

func TestADeletedLogStopsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, sandbox := new(fakeBackend).open(t)
		if err := os.Remove(run.Audit().Path); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if _, err := sandbox.Default().Exec(t.Context(), trueCommand); !isFault(err) || !strings.Contains(err.Error(), "deleted") {
			t.Errorf("got %v", err)
		}
		if err := sandbox.Close(); err != nil {
			t.Error(err)
		}
	})
}

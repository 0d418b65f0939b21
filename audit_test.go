package paddock

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

// loggedKinds returns the kinds of a run's records, and the records.
func loggedKinds(t *testing.T, run *Run) (string, []*audit.Record) {
	t.Helper()
	log, err := os.Open(run.Audit().Path)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	var kinds []string
	var records []*audit.Record
	if _, err = audit.Read(log, func(r *audit.Record) error {
		kinds, records = append(kinds, string(r.Kind)), append(records, r)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return strings.Join(kinds, " "), records
}

func TestALogBeginsWithTheFirstRefusalAndOutlivesItsRun(t *testing.T) {
	options := Options{Backends: []backend.Backend{new(stage)}, StateDir: t.TempDir()}
	run, err := NewRun(options)
	if err == nil {
		err = run.Prepare(t.Context(), spec.ForImage("any"), OpenOptions{Backend: "stage"})
	}
	dir := filepath.Join(options.StateDir, "audit-v1")
	if _, absent := os.Stat(dir); err != nil || absent == nil || run.Audit() != (AuditHead{}) {
		t.Fatalf("a run that started nothing has %+v (%v)", run.Audit(), err)
	}
	refusal := run.Prepare(t.Context(), spec.ForImage("any"), OpenOptions{Backend: "stage", Profile: "H3", Labels: map[string]string{"task": "t"}})
	_, err = Cleanup(t.Context(), options)
	if err = errors.Join(err, run.Close()); err != nil || refusal == nil {
		t.Fatal(err, refusal)
	}
	if kinds, records := loggedKinds(t, run); kinds != "begin refused end" || records[1].Error != refusal.Error() || records[1].Start.Labels["task"] != "t" {
		t.Errorf("got %s, with %+v", kinds, records[1])
	}
	for path, mode := range map[string]os.FileMode{dir: 0o700, filepath.Join(dir, run.ID()+".jsonl"): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != mode {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestACommandIsOnRecordBeforeItStarts(t *testing.T) {
	var run *Run
	seen := make(chan uint64, 8)
	s := &stage{guest: func(conn net.Conn, tag uint64, _ *wire.Request) {
		seen <- run.Audit().Sequence
		answer(conn, tag, wire.Reply{Done: true})
	}}
	run, sandbox := s.open(t, t.TempDir())
	b := sandbox.Default()
	_, err := b.Exec(t.Context(), Command{Args: []string{"agent"}, Trusted: true})
	_, probeErr := b.Exec(t.Context(), Command{Args: []string{"probe"}, self: true})
	if err = errors.Join(err, probeErr); err != nil {
		t.Fatal(err)
	}
	forbidden := errors.New("forbidden")
	if _, err := b.audited(&Command{Args: []string{"sh"}}, forbidden, nil); !errors.Is(err, forbidden) {
		t.Errorf("a refused command: %v", err)
	}
	kinds, records := loggedKinds(t, run)
	if kinds != "begin start open exec exit probe exec" || !records[3].Exec.Trusted || records[6].Error != "forbidden" {
		t.Fatalf("got %s", kinds)
	}
	if at := <-seen; at != records[3].Sequence {
		t.Errorf("when the guest got the command, the log had %d records", at)
	}
}

func TestEachFaultIsOnRecordOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(stage)
		s.guest = func(conn net.Conn, _ uint64, _ *wire.Request) {
			s.down.Store(true)
			conn.Close()
		}
		run, sandbox := s.open(t, t.TempDir())
		for range 5 {
			_, _ = sandbox.Default().Exec(t.Context(), Command{Args: []string{"true"}})
		}
		s.stuck.Store(true)
		_, _ = sandbox.Close(), sandbox.Close()
		s.stuck.Store(false)
		_ = run.Close()
		kinds, records := loggedKinds(t, run)
		var faults []string
		for _, r := range records {
			if r.Kind == audit.KindFault {
				faults = append(faults, r.Error)
			}
		}
		if n := len(faults); n < 2 || n > 3 || !strings.Contains(faults[0], "the engine is down") || !strings.HasSuffix(kinds, "exit fault close end") {
			t.Errorf("got %s, with %q", kinds, faults)
		}
	})
}

func TestADeletedLogStopsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, sandbox := new(stage).open(t, t.TempDir())
		if err := os.Remove(run.Audit().Path); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if _, err := sandbox.Default().Exec(t.Context(), Command{Args: []string{"true"}}); !isFault(err) || !strings.Contains(err.Error(), "deleted") {
			t.Errorf("got %v", err)
		}
		if err := sandbox.Close(); err != nil {
			t.Error(err)
		}
	})
}

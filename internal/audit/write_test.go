package audit

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"paddock/internal/util/termsafe"
)

func create(t *testing.T, limit int64) *Writer {
	t.Helper()
	w, err := Create(t.TempDir(), Begin{Run: "0123456789ab"}, limit)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func add(t *testing.T, w *Writer, r Record) uint64 {
	t.Helper()
	sequence, err := w.Append(r)
	if err != nil {
		t.Fatal(err)
	}
	return sequence
}

func readAll(t *testing.T, path string) (records []*Record, c Chain) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		c, err = Read(bytes.NewReader(data), func(r *Record) error {
			r.Line = bytes.Clone(r.Line)
			records = append(records, r)
			return nil
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	return records, c
}

func command(sandbox string, args ...string) Record {
	return Record{Kind: KindExec, Sandbox: sandbox, Exec: &Exec{Args: args}}
}

func TestTextSurvives(t *testing.T) {
	w := create(t, 0)
	forged := "\"}}\n{\"v\":1,\"seq\":3,\"kind\":\"end\"}\n\r\u2028"
	args := []string{forged, "a\xff\\xff", `\ufffd`, "\ufffd"}
	add(t, w, command("", args...))
	records, _ := readAll(t, w.Path())
	r := records[len(records)-1]
	want := []string{forged, `a\xff\x5cxff`, args[2], args[3]}
	if got := r.Exec.Args; len(records) != 2 || !slices.Equal(got, want) {
		t.Errorf("got %d records, and %q", len(records), got)
	}
	if len(r.Altered) != 1 || r.Altered[0] != (Alteration{Field: "exec.args.1", Escaped: true}) {
		t.Errorf("marked %+v", r.Altered)
	}
	if args[1] != "a\xff\\xff" {
		t.Error("the caller's arguments were changed")
	}
}

func TestALogIsSafeToPrint(t *testing.T) {
	w := create(t, 0)
	const text = "\x1b[2J\u009b2J\x7f\u202e\U000e0041 é && 語"
	add(t, w, command("", text))
	records, _ := readAll(t, w.Path())
	line := string(records[1].Line)
	if termsafe.Text(line) != line || !strings.Contains(line, "é && 語") || records[1].Exec.Args[0] != text {
		t.Errorf("got %q", line)
	}
}

func TestWhatIsLongIsCutAndSaysSo(t *testing.T) {
	w := create(t, 0)
	whole := strings.Repeat("x", 60<<10)
	long := strings.Repeat("語", 1<<20)
	many := slices.Repeat([]string{"\x01"}, 100_000)
	for _, args := range [][]string{{whole}, {"sh", long, "last"}, many} {
		r := command("", args...)
		r.Exec.User = "root"
		add(t, w, r)
	}
	records, _ := readAll(t, w.Path())
	for i, want := range [][]Alteration{
		nil,
		{{Field: "exec.args.1", Length: len(long), SHA256: hash([]byte(long))}},
		{{Field: "exec.args", Length: len(many), SHA256: hash([]byte(strings.Repeat("\x01\x00", len(many))))}},
	} {
		if r := records[i+1]; !slices.Equal(r.Altered, want) || len(r.Line) > maxActivity || r.Exec.User != "root" {
			t.Errorf("record %d has %d bytes, and %+v", i, len(r.Line), r.Altered)
		}
	}
	if args := records[2].Exec.Args; len(args[1]) < 16<<10 || !strings.HasPrefix(long, args[1]) || args[2] != "last" {
		t.Errorf("kept %.40q", args)
	}
}

func TestAnIdleLogHasNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := create(t, 0)
		waiting := func() bool {
			synctest.Wait()
			w.mu.Lock()
			defer w.mu.Unlock()
			return w.timer != nil
		}
		add(t, w, command("", "true"))
		if !waiting() {
			t.Error("nothing will take the record to the disk")
		}
		time.Sleep(syncDelay)
		if waiting() {
			t.Error("the timer goes on")
		}
	})
}

func TestFollowingWaitsForWholeLines(t *testing.T) {
	w := create(t, 0)
	log, err := os.Open(w.Path())
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	steps := []func() error{
		func() error {
			_, err := w.file.WriteString(`{"v":1,"half`)
			w.file.hasPartialLine = true
			return err
		},
		func() error {
			_, err := w.Append(command("", "later"))
			return err
		},
		w.Close,
	}
	chain, err := Read(Follow(t.Context(), log, func() error {
		step := steps[0]
		steps = steps[1:]
		return step()
	}), nil)
	if err != nil || chain.Records != 3 || !chain.Ended {
		t.Errorf("got %+v, %v", chain, err)
	}
}

func BenchmarkAppend(b *testing.B) {
	w, err := Create(b.TempDir(), Begin{Run: "run"}, 1<<50)
	if err != nil {
		b.Fatal(err)
	}
	defer w.Close()
	for r := command("", "bash", "--login", "-c", "ls -la /tmp | head"); b.Loop(); {
		if _, err := w.Append(r); err != nil {
			b.Fatal(err)
		}
	}
}

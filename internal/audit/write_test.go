package audit

import (
	"bytes"
	"os"
	"testing"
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
	if got := r.Exec.Args; len(records) != 2 || got[0] != forged || got[1] != `a\xff\x5cxff` || got[2] != args[2] || got[3] != args[3] {
		t.Errorf("got %d records, and %q", len(records), got)
	}
	if len(r.Altered) != 1 || r.Altered[0] != (Alteration{Field: "exec.args.1", Escaped: true}) {
		t.Errorf("marked %+v", r.Altered)
	}
	if args[1] != "a\xff\\xff" {
		t.Error("the caller's arguments were changed")
	}
}

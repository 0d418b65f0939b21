package audit

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// fixture is in format 1, and every release must read it. Never write it anew.
const fixture = "testdata/v1.jsonl"

func fixtureLines(t testing.TB) []string {
	data, err := os.ReadFile(fixture)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Collect(strings.Lines(string(data)))
}

func verify(lines []string, heads ...Head) (Chain, error) {
	return Verify(strings.NewReader(strings.Join(lines, "")), heads...)
}

func brokenAt(err error) int {
	if broken, ok := errors.AsType[*BrokenError](err); ok {
		return int(broken.Line)
	}
	return 0
}

func TestFormatOneOpens(t *testing.T) {
	records, chain := readAll(t, fixture)
	want := Chain{Records: 21, Head: "42b47ef9d8c7527dcb5cd212d67b8959e638b495cfd675c9dd4adc415749c3f2", Ended: true}
	if chain != want {
		t.Errorf("got %+v", chain)
	}
	// Each record encodes as it was written, so no field has been renamed or dropped.
	for _, r := range records {
		bare := *r
		bare.Version, bare.Sequence, bare.Previous = 0, 0, ""
		if again, err := marshal(&bare); err != nil || !bytes.HasSuffix(r.Line, again) || len(r.Line)-len(again) > chainSize {
			t.Errorf("%s\nis read as\n%s", r.Line, again)
		}
	}
}

func TestTamperingIsFoundAtItsLine(t *testing.T) {
	lines := fixtureLines(t)
	chain, _ := verify(lines)
	head := Head{chain.Records, chain.Head}
	for i := range len(lines) - 1 {
		for name, changed := range map[string][]string{
			"edited":    slices.Concat(lines[:i], []string{strings.Replace(lines[i], `"time":"2`, `"time":"1`, 1)}, lines[i+1:]),
			"respaced":  slices.Concat(lines[:i], []string{" " + lines[i]}, lines[i+1:]),
			"removed":   slices.Concat(lines[:i], lines[i+1:]),
			"swapped":   slices.Concat(lines[:i], []string{lines[i+1], lines[i]}, lines[i+2:]),
			"inserted":  slices.Concat(lines[:i], lines[len(lines)-2:len(lines)-1], lines[i:]),
			"blanked":   slices.Concat(lines[:i], []string{"\n"}, lines[i:]),
			"truncated": slices.Concat(lines[:i], []string{lines[i][:40] + "\n"}, lines[i+1:]),
		} {
			want := i + 1
			if name == "inserted" && i == len(lines)-2 {
				want++ // the copy is in its place, and the original is not
			}
			if _, err := verify(changed); brokenAt(err) != want {
				t.Errorf("line %d %s: got %v", i+1, name, err)
			}
		}
	}
	if _, err := verify(append(slices.Clone(lines), "more")); brokenAt(err) != len(lines)+1 {
		t.Errorf("text after the end: got %v", err)
	}

	rewritten := slices.Clone(lines)
	previous := origin
	for i := range rewritten {
		line := strings.Replace(lines[i], "denied", "allowed", 1)
		rewritten[i] = regexp.MustCompile(`"prev":"\w+"`).ReplaceAllString(line, `"prev":"`+previous+`"`)
		previous = hash([]byte(strings.TrimSuffix(rewritten[i], "\n")))
	}
	last := len(lines) - 1
	for name, changed := range map[string][]string{
		"cut": lines[:last], "torn": append(slices.Clone(lines[:last]), lines[last][:30]), "rewritten": rewritten,
		"last edited": append(slices.Clone(lines[:last]), " "+lines[last]),
	} {
		if chain, err := verify(changed); err != nil || chain.Torn != (name == "torn") {
			t.Errorf("%s, without a head: got %+v, %v", name, chain, err)
		} else if _, err := verify(changed, head); brokenAt(err) != len(lines) {
			t.Errorf("%s, with the head: got %v", name, err)
		}
	}
	if _, err := verify(lines, head); err != nil {
		t.Error(err)
	}
}

func TestWhatIsNotALogIsRefused(t *testing.T) {
	if _, err := verify([]string{`{"v":2,"seq":"one"}` + "\n"}); !errors.Is(err, errNewer) {
		t.Errorf("a newer format: got %v", err)
	}
	hollow := fmt.Sprintf(`{"v":1,"seq":1,"prev":%q,"kind":"begin"}`+"\n", origin)
	for _, text := range []string{"", "text", "text\n", "null\n", hollow, strings.Repeat("x", 3*maxLine)} {
		if _, err := verify([]string{text}); brokenAt(err) != 1 {
			t.Errorf("%.80q: got %v", text, err)
		}
	}
}

func TestThePythonInTheDocs(t *testing.T) {
	docs, err := os.ReadFile("../../docs/audit.md")
	if err != nil {
		t.Fatal(err)
	}
	script := string(regexp.MustCompile("(?s)```python\n(.*?)```").FindSubmatch(docs)[1])
	check := func(lines ...string) string {
		file := filepath.Join(t.TempDir(), "log")
		if err := os.WriteFile(file, []byte(strings.Join(lines, "")), 0o600); err != nil {
			t.Fatal(err)
		}
		out, _ := exec.Command("python3", "-c", script, file).CombinedOutput()
		return strings.TrimSpace(string(out))
	}
	lines := fixtureLines(t)
	chain, _ := verify(lines)
	if got := check(append(slices.Clone(lines), `{"torn`)...); got != fmt.Sprintf("%d:%s", chain.Records, chain.Head) {
		t.Errorf("got %s", got)
	}
	lines[4] = " " + lines[4]
	if got := check(lines...); got != "broken at line 6, or the one before" {
		t.Errorf("with an edit: got %s", got)
	}
}

func TestFind(t *testing.T) {
	t.Setenv("PADDOCK_AUDIT_DIR", "")
	state := t.TempDir()
	for run, sandbox := range map[string]string{"aa11": "bb11", "aa22": "", "cc11": ""} {
		w, err := Create(Dir(state), Begin{Run: run}, 0)
		if err != nil {
			t.Fatal(err)
		}
		add(t, w, command("", `"kind":"start","sandbox":"dd11"`))
		if sandbox != "" {
			add(t, w, starting(sandbox))
			add(t, w, starting("cc22"))
		}
		_ = w.Close()
	}
	for name, want := range map[string]string{
		"": "aa11.jsonl", "aa2": "aa22.jsonl", "b": "aa11.jsonl", "cc22": "aa11.jsonl", fixture: fixture,
		"aa": "give more", "cc": "give more", "dd11": "no run or sandbox", "absent.jsonl": "no such file",
	} {
		if path, err := Find(state, name); !strings.Contains(fmt.Sprint(path, err), want) {
			t.Errorf("%q: got %q, %v", name, path, err)
		}
	}
}

// FuzzRead holds that what is read is the start of the input, in order and whole.
func FuzzRead(f *testing.F) {
	lines := fixtureLines(f)
	for _, count := range []int{1, 3, len(lines)} {
		f.Add([]byte(strings.Join(lines[:count], "")))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var seen []byte
		chain, err := Read(bytes.NewReader(data), func(r *Record) error {
			seen = fmt.Appendf(seen, "%s\n", r.Line)
			if r.Sequence != uint64(bytes.Count(seen, []byte("\n"))) {
				t.Errorf("record %d is out of place", r.Sequence)
			}
			return nil
		})
		rest, ok := bytes.CutPrefix(data, seen)
		if !ok || err == nil && (chain.Torn != (len(rest) > 0) || bytes.Contains(rest, []byte("\n"))) {
			t.Errorf("got %+v, with %q left", chain, rest)
		}
	})
}

// FuzzEncode holds that any text makes one short line, and is kept or marked.
func FuzzEncode(f *testing.F) {
	f.Add("a\n\xff\\", 1)
	f.Add("語\u009b", 2000)
	f.Fuzz(func(t *testing.T, text string, times int) {
		text = strings.Repeat(text, min(max(times, 1), 2000))
		body, err := encode(Record{Kind: KindBegin, Error: text, Begin: new(Begin)}, minLine)
		if err == nil {
			_, err = Read(strings.NewReader(fmt.Sprintf(`{"v":1,"seq":1,"prev":%q,%s`+"\n", origin, body)), func(r *Record) error {
				if len(r.Line) > minLine || (r.Error == text) != (r.Altered == nil) {
					t.Errorf("got %s", r.Line)
				}
				return nil
			})
		}
		if err != nil {
			t.Error(err)
		}
	})
}

package termsafe

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscapes(t *testing.T) {
	if got, want := Text("é\x1b[2J\xff\r\n\t\u202ex\r"), `é\x1b[2J\xff`+"\n\t"+`\u202ex\r`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := Tail([]byte("one\ntwo\n")), "| one\n| two"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// FuzzJSON checks that the escaped text has the same value, and needs no further escapes.
func FuzzJSON(f *testing.F) {
	f.Add("é\n\x1b[2J\u009b2J\x7f\u202e\U000e0041")
	f.Fuzz(func(t *testing.T, s string) {
		want := []string{strings.ToValidUTF8(s, "?")}
		text, err := json.MarshalIndent(want, "", "  ")
		if err != nil {
			t.Fatal(err)
		}
		text = JSON(text)
		var got []string
		if err := json.Unmarshal(text, &got); err != nil || got[0] != want[0] || Text(string(text)) != string(text) {
			t.Errorf("%q became %q: %v", s, text, err)
		}
	})
}

func FuzzLine(f *testing.F) {
	f.Add("a\nb\x9b\u009b\x00")
	f.Fuzz(func(t *testing.T, s string) {
		got := Line(s)
		hasControl := strings.ContainsFunc(got, func(r rune) bool { return r != '\t' && unicode.IsControl(r) })
		if !utf8.ValidString(got) || len(got) > 2100 || hasControl {
			t.Errorf("Line(%q) = %q", s, got)
		}
	})
}

func FuzzWriter(f *testing.F) {
	f.Add("é中\r\n\x1b[0m😀\xe4\xb8")
	f.Fuzz(func(t *testing.T, s string) {
		var out strings.Builder
		w := NewWriter(&out)
		for i := range len(s) {
			_, _ = w.Write([]byte{s[i]})
		}
		w.Close()
		if out.String() != Text(s) {
			t.Errorf("a byte at a time gives %q, and at once %q", out.String(), Text(s))
		}
	})
}

// FuzzTail checks that no line of a log can act on a terminal, or pass for one of ours.
func FuzzTail(f *testing.F) {
	f.Add([]byte("one\r\npaddock: two\u2028\x1b[1A\u202e\xff\n\n\r"), uint8(1))
	f.Add([]byte("中\n"), uint8(255))
	f.Fuzz(func(t *testing.T, log []byte, times uint8) {
		got := Tail(bytes.Repeat(log, int(times)))
		if !utf8.ValidString(got) || len(got) > 17<<10 || strings.Count(got, "\n") >= 20 {
			t.Errorf("got %q", got)
		}
		for line := range strings.Lines(got) {
			unprintable := strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && r != '\n' && !unicode.IsPrint(r) })
			if !strings.HasPrefix(line, "| ") || unprintable {
				t.Errorf("got the line %q", line)
			}
		}
	})
}

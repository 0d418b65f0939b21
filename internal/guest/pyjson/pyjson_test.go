package pyjson

import (
	"encoding/json"
	"reflect"
	"testing"
)

// fromPython is what json.dumps gives for the value in TestPythonsTextIsReadAndWritten.
const fromPython = `{"a": [-1, "\"\\\n\r\t\b\f/<\u0000\u007f\u00e9\ud83d\ude00"], "": {}}`

var refused = []string{
	"", `{"a":1}`, `{"a": 1, "a": 2}`, `[1, ]`, `[1`, `{"a`, `1.0`, `01`, `-0`, `true`, `null`, `1 `, `99999999999999999999`,
	`"é"`, `"\u00E9"`, `"\u0041"`, `"\/"`, `"\ud83d"`, `"\ude00\ud83d"`, `"\u12`, `"\`, "\"\n\"", `[[[[[[[[[1]]]]]]]]]`,
}

func TestPythonsTextIsReadAndWritten(t *testing.T) {
	want := Object{{"a", []any{-1, "\"\\\n\r\t\b\f/<\x00\x7fé😀"}}, {"", Object(nil)}}
	if got, ok := Parse(fromPython); !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("read %#v, %v", got, ok)
	}
	if got := string(Append(nil, want)); got != fromPython {
		t.Errorf("wrote %s", got)
	}
}

func TestOtherTextIsRefused(t *testing.T) {
	for _, text := range refused {
		if value, ok := Parse(text); ok {
			t.Errorf("%s was read as %#v", text, value)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range append(refused, fromPython, `"\u00e9\n"`) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		value, ok := Parse(text)
		if !ok {
			return
		}
		var standard any
		if err := json.Unmarshal([]byte(text), &standard); err != nil {
			t.Fatalf("accepted %s: %v", text, err)
		}
		if s, isString := standard.(string); isString && s != value {
			t.Fatalf("read %s as %q", text, value)
		}
	})
}

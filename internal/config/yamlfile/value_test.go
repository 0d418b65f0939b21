package yamlfile

import (
	"testing"

	"paddock/spec"
)

func mustObject(t *testing.T, text string) Object {
	t.Helper()
	data, origin := mustDecode(t, text, nil)
	return Value{Origin: origin, Data: data}.Object()
}

// refusals returns the problems that reading a file has recorded, as a user sees them.
func refusals(origin *spec.Origin) string {
	if err := origin.Refuse(origin.Refused...); err != nil {
		return err.Error()
	}
	return ""
}

func TestReadingValues(t *testing.T) {
	readers := map[string]func(Value) any{
		"Text":   func(v Value) any { return v.Text() },
		"Texts":  func(v Value) any { return v.Texts() },
		"OneOf":  func(v Value) any { return v.OneOf("a", "b") },
		"Bool":   func(v Value) any { return v.Bool() },
		"BoolOr": func(v Value) any { return v.BoolOr(true) },
		"Number": func(v Value) any { return v.Number(9) },
		"Port":   func(v Value) any { return v.Port() },
		"Size":   func(v Value) any { return v.Size() },
	}
	for _, c := range []struct {
		reader, text string
		want         any
		problem      string
	}{
		{"Text", "", "", ""},
		{"Text", "1e6", "1000000", ""},
		{"Text", "[a]", "", "this must be text; put it in quotes"},
		{"Texts", "[a, 1]", []string{"a", "1"}, ""},
		{"Texts", "a", []string(nil), "this must be a list, such as [a, b]"},
		{"OneOf", "b", "b", ""},
		{"OneOf", "c", "", `"c" is not one of a, b`},
		{"Bool", "'True'", true, ""},
		{"Bool", "1", false, "this must be true or false"},
		{"BoolOr", "", true, ""},
		{"BoolOr", "Off", false, ""},
		{"BoolOr", "never", true, "this must be true or false"},
		{"Number", "'9'", 9, ""},
		{"Number", "10", 0, "this must be a whole number from 0 to 9"},
		{"Port", "65535", uint16(65535), ""},
		{"Port", "65536", uint16(0), "this must be a port's number, from 1 to 65535"},
		{"Size", "2g", int64(2 << 30), ""},
		{"Size", "0", int64(0), `"0" is not a size; write one such as 512m or 10g`},
	} {
		t.Run(c.reader+" "+c.text, func(t *testing.T) {
			top := mustObject(t, "outer:\n  key: "+c.text)
			wantEqual(t, readers[c.reader](top.Get("outer").Object().Get("key")), c.want)
			if c.problem != "" {
				c.problem = "f.yaml:2: outer.key: " + c.problem
			}
			wantEqual(t, refusals(top.Origin), c.problem)
		})
	}
}

func TestProblemsHaveTheNearestLine(t *testing.T) {
	top := mustObject(t, "first: 1\nouter:\n  list:\n    - a\n    - b\n")
	outer := top.Get("outer").Object()
	outer.Get("missing").Refuse("no")
	outer.Get("list").RefuseItem(1, "no")
	wantEqual(t, refusals(top.Origin), "f.yaml:2: outer.missing: no\nf.yaml:5: outer.list: no")
}

func TestUnreadKeysAreRefused(t *testing.T) {
	top := mustObject(t, "image: a\nimgae: b\n")
	top.Get("user")
	top.Get("image")
	top.RefuseUnknown()
	wantEqual(t, refusals(top.Origin), "f.yaml:2: imgae: unknown key; the keys here are image, user")
}

func TestProblemsAreBounded(t *testing.T) {
	var problems []spec.Problem
	for line := range 2 * maxProblems {
		problems = AddProblem(problems, spec.Problem{Line: line / 2})
	}
	for line := range 10 {
		problems = AddProblem(problems, spec.Problem{Line: maxProblems + line})
	}
	wantEqual(t, problems[maxProblems-1:], []spec.Problem{{Line: maxProblems - 1}, {Message: "only the first 1000 problems are listed"}})
}

package yamlfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"paddock/spec"
)

// decode parses a file that has one document, and returns its data and origin.
func decode(text string, visit ScalarVisitor) (any, *spec.Origin, error) {
	origin := &spec.Origin{File: "f.yaml"}
	documents, err := Parse([]byte(text), origin, visit)
	if err != nil {
		return nil, origin, err
	}
	document, err := OnlyDocument(documents, origin, "this file")
	if err != nil {
		return nil, origin, err
	}
	var data any
	err = document.Decode(&data)
	return data, origin, err
}

func mustDecode(t *testing.T, text string, visit ScalarVisitor) (any, *spec.Origin) {
	t.Helper()
	data, origin, err := decode(text, visit)
	if err != nil {
		t.Fatal(err)
	}
	return data, origin
}

func wantEqual(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\ngot  %#v\nwant %#v", got, want)
	}
}

func wantRefusal(t *testing.T, text, want string) {
	t.Helper()
	_, _, err := decode(text, nil)
	if _, typed := errors.AsType[*spec.Error](err); !typed || !strings.Contains(err.Error(), want) {
		t.Errorf("%.80q:\ngot  %v\nwant a *spec.Error with %q", text, err, want)
	}
}

// encodeUTF16 returns text with a byte order mark, as Windows PowerShell and Notepad save it.
func encodeUTF16(text string, order binary.AppendByteOrder) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func withCRLF(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func TestEveryEncodingGivesTheSameDataAndLines(t *testing.T) {
	const clean = "name: café\nlist:\n  - a\n  - b\nscript: |\n  one\n  two\nlast: 1\n"
	want := map[string]any{"name": "café", "list": []any{"a", "b"}, "script": "one\ntwo\n", "last": 1}
	for name, text := range map[string]string{
		"clean":                clean,
		"BOM":                  "\ufeff" + clean,
		"CRLF":                 withCRLF(clean),
		"CR":                   strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 little-endian": encodeUTF16(withCRLF(clean), binary.LittleEndian),
		"UTF-16 big-endian":    encodeUTF16(clean, binary.BigEndian),
		"no final newline":     strings.TrimSuffix(clean, "\n"),
		"tab after a colon":    strings.Replace(clean, "last: ", "last:\t", 1),
		"final ---":            clean + "---\n",
	} {
		t.Run(name, func(t *testing.T) {
			data, origin := mustDecode(t, text, nil)
			wantEqual(t, data, want)
			wantEqual(t, origin.Lines, map[string]int{"name": 1, "list": 2, "script": 5, "last": 8})
			wantEqual(t, origin.Items["list"], []int{3, 4})
		})
	}
}

func TestAliasesAndMergesHaveTheLinesOfTheirAnchors(t *testing.T) {
	data, origin := mustDecode(t, `base: &base
  image: a
  cpus: 1
more: &more
  user: u
copy: *base
merged:
  <<: [*base, *more]
  cpus: 2
`, nil)
	wantEqual(t, data.(map[string]any)["merged"], map[string]any{"image": "a", "user": "u", "cpus": 2})
	want := map[string]int{"copy": 6, "copy.cpus": 3, "merged.image": 2, "merged.user": 5, "merged.cpus": 9, "merged.<<": 0}
	for key, line := range want {
		if got := origin.Lines[key]; got != line {
			t.Errorf("%s has line %d, want %d", key, got, line)
		}
	}
}

func TestAVisitorSeesAnAnchoredValueUnderEachKey(t *testing.T) {
	var seen []string
	mustDecode(t, "a: &a {x: 1}\nb: *a\nc: {<<: *a}\nd: [2]\n", func(key string, n *yaml.Node) {
		seen = append(seen, key+"="+n.Value)
	})
	wantEqual(t, seen, []string{"a.x=1", "b.x=1", "c.x=1", "d=2"})
}

func TestKeepAsText(t *testing.T) {
	data, _ := mustDecode(t, "[007, 1.10, 2027-01-31, true, null]", KeepAsText)
	wantEqual(t, data, []any{"007", "1.10", "2027-01-31", "true", nil})
}

func TestParseNumberedGivesEachItemAKey(t *testing.T) {
	var origin spec.Origin
	if _, err := ParseNumbered([]byte("nics:\n- mac: a\n- ip: b\n  mac: c\n"), &origin, nil); err != nil {
		t.Fatal(err)
	}
	want := map[string]int{"nics": 1, "nics[0]": 2, "nics[0].mac": 2, "nics[1]": 3, "nics[1].ip": 3, "nics[1].mac": 4}
	wantEqual(t, origin.Lines, want)
}

func TestEveryDuplicateKeyIsRefused(t *testing.T) {
	wantRefusal(t, "a: 1\nb:\n  c: 1\n  'c': 2\na: 3\n",
		"f.yaml:4: b.c: the key is already set on line 3; keep one\nf.yaml:5: a: the key is already set on line 1; keep one")
	mustDecode(t, "list:\n- a: 1\n- a: 2\n", nil)
}

func TestOnlyDocument(t *testing.T) {
	for _, text := range []string{"", "# a comment\n", "---\n", "---\n---\n"} {
		data, _ := mustDecode(t, text, nil)
		wantEqual(t, data, nil)
	}
	data, _ := mustDecode(t, "---\n# a header\n---\na: 1\n...\n", nil)
	wantEqual(t, data, map[string]any{"a": 1})
	wantRefusal(t, "a: 1\n---\nb: 2\n", "f.yaml:2: this file has one document; remove the ---")
}

func TestSyntaxErrorsHaveALineAndAFix(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{"a: 1\nb: 2\nc: d: e\n", "f.yaml:3: this is not valid YAML: mapping values are not allowed in this context; check"},
		{"a: b: c\n", "f.yaml:1: this is not valid YAML"},
		{withCRLF("a: 1\nb: 2\nc: d: e\n"), "f.yaml:3: this is not valid YAML"},
		{"```yaml\na: 1\n```\n", "remove the ``` lines"},
		{encodeUTF16("a: 1\nb: c: d\n", binary.LittleEndian), "f.yaml:2: this is not valid YAML"},
		{"a: 1\nb: caf\xe9\n", "f.yaml:2: this line is not UTF-8 text; save the file as UTF-8"},
		{"a\x00:\x00 \x001\x00", "f.yaml:1: this line is not UTF-8 text"},
		{"a:\n\tb: 1\n", "line 2 is indented with a tab"},
		{"a:\n  b:\u00a01\n  c: 2\n", "line 2 has a no-break space"},
		{"allow: [*.packages.example]\n", "a value that starts with * needs quotes"},
		{"a: *missing\n", "unknown anchor 'missing'"},
	} {
		wantRefusal(t, c.text, c.want)
	}
}

func mappingOf(keys int) string {
	var text strings.Builder
	for i := range keys {
		fmt.Fprintf(&text, "  k%d: 0\n", i)
	}
	return "a: 1\nlong:\n" + text.String()
}

func listOf(items int) string { return "a: 1\nlong:\n" + strings.Repeat("- 0\n", items) }

func nestedLists(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

// doublingAliases returns a file of a few lines that expands to more than 2^levels values.
func doublingAliases(levels int) string {
	var text strings.Builder
	text.WriteString("a0: &a0 [x, x]\n")
	for i := range levels {
		fmt.Fprintf(&text, "a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	return text.String()
}

func copiesOfLongText(copies int) string {
	return "a: &a " + strings.Repeat("x", 100*bytesPerNode) + "\nb: [" + strings.Repeat("*a,", copies) + "]"
}

func TestLimits(t *testing.T) {
	const expands = "f.yaml: the file expands to more than the limit"
	for name, c := range map[string]struct{ within, beyond, want string }{
		"keys":      {mappingOf(MaxKeys), mappingOf(MaxKeys + 1), "f.yaml:2: long: this has 5001 keys, and the limit is 5000"},
		"items":     {listOf(maxItems), listOf(maxItems + 1), "f.yaml:2: long: this has 10001 items, and the limit is 10000"},
		"depth":     {nestedLists(maxDepth), nestedLists(maxDepth + 1), expands},
		"aliases":   {doublingAliases(10), doublingAliases(40), expands},
		"long text": {copiesOfLongText(900), copiesOfLongText(1000), expands},
		"cycle":     {"a: &a [x]\nb: *a", "a: &a [*a]", expands},
		"documents": {
			strings.Repeat("---\n", maxDocuments), strings.Repeat("---\n", maxDocuments+1),
			"f.yaml:21: the file has more than the limit of 20 documents",
		},
		"separators": {
			"a: " + strings.Repeat("x-", maxSeparators) + "x", strings.Repeat(",", maxSeparators+1),
			"more than the limit of 250000 commas",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := Parse([]byte(c.within), new(spec.Origin), nil); err != nil {
				t.Errorf("within the limit: %v", err)
			}
			wantRefusal(t, c.beyond, c.want)
		})
	}
}

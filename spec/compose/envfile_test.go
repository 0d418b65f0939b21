package compose

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func inUTF16(t *testing.T, text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func TestEnvFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "A=größe 🙂\n# a comment\nB=\"${A} ${GIVEN}\"\nGIVEN=file\n"
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":                clean,
		"BOM and CRLF":         "\ufeff" + windows,
		"UTF-16 little-endian": inUTF16(t, windows, unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 big-endian":    inUTF16(t, clean, unicode.BigEndian, unicode.UseBOM),
	} {
		t.Run(name, func(t *testing.T) {
			given := map[string]string{"GIVEN": "host"}
			s := mustLoad(t, given, "c.yaml", "services: {default: {image: x, environment: [A, B, GIVEN]}}", ".env", text)
			same(t, s.Boxes[0].Env, map[string]string{"A": "größe 🙂", "B": "größe 🙂 host", "GIVEN": "host"})
			s = mustLoad(t, given, "c.yaml", "services: {default: {image: x, env_file: box.env}}", "box.env", text)
			same(t, s.Boxes[0].Env, map[string]string{"A": "größe 🙂", "B": "größe 🙂 host", "GIVEN": "file"})
		})
	}
}

func TestEnvFilesThatAreRefused(t *testing.T) {
	const (
		plain      = "services: {default: {image: x}}"
		withFile   = "services: {default: {image: x, env_file: box.env}}"
		saveAsUTF8 = ": this line is not UTF-8 text; save the file as UTF-8"
	)
	doubling := "V0=aaaaaaaa\n"
	for i := range 24 {
		doubling += fmt.Sprintf("V%d=${V%d}${V%[2]d}\n", i+1, i)
	}
	marked := inUTF16(t, "B=hunter2\r\n", unicode.LittleEndian, unicode.UseBOM)
	unmarked := inUTF16(t, "B=hunter2\r\n", unicode.LittleEndian, unicode.IgnoreBOM)
	for name, c := range map[string]struct {
		files []string
		want  string
	}{
		"UTF-16 without a mark":    {[]string{plain, ".env", unmarked}, ".env: line 1" + saveAsUTF8},
		"UTF-16 appended to UTF-8": {[]string{withFile, "box.env", "A=1\n" + unmarked}, "box.env: line 2" + saveAsUTF8},
		"UTF-16 for an included file": {
			[]string{"include: [{path: other.yaml, env_file: other.env}]", "other.yaml", plain, "other.env", marked},
			"other.env: line 1" + saveAsUTF8,
		},
		"UTF-16 that expands too far": {
			[]string{plain, ".env", inUTF16(t, doubling, unicode.LittleEndian, unicode.UseBOM)},
			errTooMuchText.Error(),
		},
	} {
		_, err := load(t, nil, append([]string{"c.yaml"}, c.files...)...)
		if err == nil || !strings.HasSuffix(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

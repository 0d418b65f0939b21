package output

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzOutputText(f *testing.F) {
	f.Add([]byte("plain"), uint8(5), false)
	f.Add([]byte(strings.Repeat("\xff中", 40)), uint8(200), true)
	f.Add([]byte("\xb8\xad\xff"), uint8(2), false)
	f.Fuzz(func(t *testing.T, data []byte, limit uint8, cut bool) {
		o := Output{Data: data, limit: max(int(limit), 1)}
		if cut {
			o.Cut = 1
		}
		whole := string([]rune(string(data)))
		got := o.Text()
		if !utf8.ValidString(got) || len(got) > o.limit {
			t.Errorf("%q is not valid text within %d bytes", got, o.limit)
		}
		if !strings.HasSuffix(whole, strings.TrimPrefix(got, cutNotice)) {
			t.Errorf("%q is not the end of the output", got)
		}
		if !cut && len(whole) <= o.limit && got != whole {
			t.Errorf("output that fits was changed to %q", got)
		}
	})
}

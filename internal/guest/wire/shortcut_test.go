package wire

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzCutAcceptance(f *testing.F) {
	f.Add(append(Acceptance(strings.Repeat("a", StampSize)), "more\n"...))
	f.Add(Acceptance(strings.Repeat("\x00", StampSize)))
	f.Add([]byte("runtime: failed to create new OS thread\n"))
	f.Fuzz(func(t *testing.T, stderr []byte) {
		stamp, rest, found := CutAcceptance(stderr)
		if found {
			rest = append(Acceptance(stamp), rest...)
		}
		if !bytes.Equal(rest, stderr) || strings.Trim(stamp, "0123456789abcdefABCDEF") != "" {
			t.Fatalf("%q gave %q and %q", stderr, stamp, rest)
		}
	})
}

package profile

import (
	"fmt"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Profile{"": {}, "N1": {N: 1}, "t1.h3": {T: 1, H: 3}, "T2.H1.N2": {T: 2, H: 1, N: 2}} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%q: got %v and the error %v, want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"N3", "H4", "N1.H1", "H1.", "H1N1", "."} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func TestALimitOnTheNetworkCannotBeRequiredAtH0(t *testing.T) {
	if _, err := ParseRequired("h0.n1"); !strings.Contains(fmt.Sprint(err), "write T0.H1.N1") {
		t.Errorf("got %v", err)
	}
	if _, err := ParseRequired("N1"); err != nil {
		t.Error(err)
	}
}

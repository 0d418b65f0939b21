package container

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"paddock/spec"
)

func TestAssignAddresses(t *testing.T) {
	for name, c := range map[string]struct {
		fixed []string // the address of each box, or "" for any
		want  string
	}{
		"in order":                    {[]string{"", ""}, "map[a:10.0.0.2 b:10.0.0.3]"},
		"around a later fixed one":    {[]string{"", "10.0.0.2", ""}, "map[a:10.0.0.3 b:10.0.0.2 c:10.0.0.4]"},
		"the same address twice":      {[]string{"10.0.0.2", "10.0.0.2"}, "10.0.0.2 is not free"},
		"the gateway's address":       {[]string{"10.0.0.1"}, "10.0.0.1 is not free"},
		"more boxes than it can hold": {make([]string, 6), "10.0.0.7 is not free"},
	} {
		s := &spec.Spec{Networks: []spec.Network{{Name: "inner"}}}
		for i, text := range c.fixed {
			address, _ := netip.ParseAddr(text)
			networks := []spec.Attachment{{Network: "inner", Address: address}}
			s.Boxes = append(s.Boxes, spec.Box{Name: string(rune('a' + i)), Networks: networks})
		}
		layout, err := AssignAddresses(s, &s.Networks[0], netip.MustParsePrefix("10.0.0.0/29"))
		got := fmt.Sprint(layout.Boxes)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

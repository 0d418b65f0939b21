package allowlist

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestContains(t *testing.T) {
	for _, c := range []struct{ ceiling, inside, outside string }{
		{"a.example", "a.example A.example.:443", "a.example:22 a.example:80-443 a.example:443/udp b.a.example *.a.example * 203.0.113.1"},
		{"*.a.example", "*.a.example x.a.example eu-*.a.example", "a.example **.a.example *.*.a.example"},
		{"eu-*.a.example", "eu-1.a.example eu-*-x.a.example", "*.a.example e*.a.example"},
		{"**.a.example", "**.a.example **.x.a.example *.*.a.example", "a.example **.b.example"},
		{"*", "* **.a.example 203.0.113.0/24", "*:* neighbour a.example/udp"},
		{"a.example:1-99 a.example:100-65535", "a.example:* a.example", "a.example:*/udp"},
		{"a.example:1-99 a.example:101-200", "a.example:101", "a.example:99-101"},
		{"203.0.113.0/25 203.0.113.128/25", "203.0.113.0/24 203.0.113.9", "203.0.112.0/23 a.example *"},
	} {
		ceiling, err := ParseList(strings.Fields(c.ceiling))
		for text := range strings.FieldsSeq(c.inside + " " + c.outside) {
			r, ruleErr := Parse(text)
			if want := slices.Contains(strings.Fields(c.inside), text); err != nil || ruleErr != nil || ceiling.Contains(r) != want {
				t.Errorf("%s within %s: want %t (%v, %v)", text, c.ceiling, want, err, ruleErr)
			}
		}
	}
}

// The targets are few enough to try them all, and tell any two of these rules apart.
func TestContainsAgreesWithPermits(t *testing.T) {
	hosts := strings.Fields(`* a.example x.a.example *.a.example x*.a.example *x.a.example x*x.a.example
		**.a.example **.x.a.example *.*.a.example 203.0.113.0/30 203.0.113.0/31 203.0.113.2/31 203.0.113.2 203.0.113.3`)
	names := strings.Fields(`b.example a.example x.a.example y.a.example xy.a.example yx.a.example xyx.a.example
		y.x.a.example y.y.a.example y.y.x.a.example y.y.y.a.example`)
	var targets []Target
	for _, port := range []uint16{1, 79, 80, 81, 82, 443, 444, 65535} {
		for _, udp := range []bool{false, true} {
			for _, name := range names {
				targets = append(targets, Target{Name: name, Port: port, UDP: udp})
			}
			for last := range byte(5) {
				targets = append(targets, Target{Address: netip.AddrFrom4([4]byte{203, 0, 113, last}), Port: port, UDP: udp})
			}
		}
	}
	rule := rapid.Custom(func(t *rapid.T) Rule {
		host := rapid.SampledFrom(hosts).Draw(t, "host")
		ports := rapid.SampledFrom([]string{"", ":*", ":80", ":443", ":79-81", ":1-80", ":81-65535", ":82-443"}).Draw(t, "ports")
		protocol := rapid.SampledFrom([]string{"", "", "", "/udp"}).Draw(t, "protocol")
		r, err := Parse(host + ports + protocol)
		if err != nil {
			t.Fatal(err)
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		ceiling := List(rapid.SliceOfN(rule, 0, 12).Draw(t, "ceiling"))
		for _, r := range rapid.SliceOfN(rule, 20, 20).Draw(t, "rules") {
			escapes := slices.IndexFunc(targets, func(target Target) bool {
				_, permitted := ceiling.Permits(target)
				return r.Permits(target) && !permitted
			})
			if ceiling.Contains(r) != (escapes < 0) {
				t.Fatalf("%s within %s: got %t, and the target that escapes is number %d", r, ceiling.Strings(), escapes >= 0, escapes)
			}
		}
	})
}

// Contains runs for each rule of an allowlist, so it must not copy or split the rules that are beside the point.
func TestContainsPassesOverOtherHosts(t *testing.T) {
	var texts []string
	for i := range 500 {
		texts = append(texts, fmt.Sprintf("*.h%d.allowed.test:%d", i, 1000+i))
	}
	ceiling, err := ParseList(texts)
	last, otherErr := Parse("www.h499.allowed.test:1499")
	if err != nil || otherErr != nil || !ceiling.Contains(last) {
		t.Fatal(err, otherErr)
	}
	if touching := NewIndex(ceiling).Relevant(last); len(touching) != 1 {
		t.Errorf("%d rules are compared in full, want 1", len(touching))
	}
}

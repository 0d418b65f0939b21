// Package profile reads and writes the ratings of AISI's sandboxing protocol.
package profile

import (
	"fmt"
	"regexp"
	"strings"
)

// A Profile rates tooling, host and network. Higher is more isolated.
type Profile struct{ T, H, N int }

var form = regexp.MustCompile(`^(?:T([0-2])\.)?(?:H([0-3])\.)?(?:N([0-2])\.)?$`)

// Parse reads "T0.H1.N2". A level that is left out is zero.
func Parse(text string) (Profile, error) {
	if text == "" {
		return Profile{}, nil
	}
	m := form.FindStringSubmatch(strings.ToUpper(text) + ".")
	if m == nil {
		return Profile{}, fmt.Errorf("%q is not a profile; write one such as T0.H1.N2 or N1, with T to 2, H to 3 and N to 2", text)
	}
	level := func(digit string) int { return int((digit + "0")[0] - '0') }
	return Profile{level(m[1]), level(m[2]), level(m[3])}, nil
}

// ParseRequired is Parse for a minimum. It refuses one that the protocol rules out.
func ParseRequired(text string) (Profile, error) {
	p, err := Parse(text)
	if p.N > 0 && strings.Contains(strings.ToUpper(text), "H0") {
		return Profile{}, fmt.Errorf("%q cannot be required, since at H0 nothing can enforce a limit on the network; write %s", text, Profile{p.T, 1, p.N})
	}
	return p, err
}

func (p Profile) String() string { return fmt.Sprintf("T%d.H%d.N%d", p.T, p.H, p.N) }

// Max returns the least profile that meets both.
func (p Profile) Max(q Profile) Profile { return Profile{max(p.T, q.T), max(p.H, q.H), max(p.N, q.N)} }

// Meets reports whether p is at least required on every axis.
func (p Profile) Meets(required Profile) bool { return p.Max(required) == p }

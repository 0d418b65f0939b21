// Package profile reads and writes the ratings of AISI's sandboxing protocol.
package profile

import (
	"fmt"
	"regexp"
	"strings"
)

// A Profile has a level for each axis: tooling (T), host (H) and network (N). A higher level is more isolated.
type Profile struct{ T, H, N int }

// syntax matches a profile in upper case, with a dot added after its last level.
var syntax = regexp.MustCompile(`^(?:T([0-2])\.)?(?:H([0-3])\.)?(?:N([0-2])\.)?$`)

// Parse reads "T0.H1.N2". A level that is left out is zero.
func Parse(text string) (Profile, error) {
	if text == "" {
		return Profile{}, nil
	}
	m := syntax.FindStringSubmatch(strings.ToUpper(text) + ".")
	if m == nil {
		return Profile{}, fmt.Errorf("%q is not a profile; write one such as T0.H1.N2 or N1, with T to 2, H to 3 and N to 2", text)
	}
	return Profile{T: parseLevel(m[1]), H: parseLevel(m[2]), N: parseLevel(m[3])}, nil
}

func parseLevel(digit string) int {
	if digit == "" {
		return 0
	}
	return int(digit[0] - '0')
}

// ParseRequired is Parse for a minimum. It refuses one that the protocol rules out.
func ParseRequired(text string) (Profile, error) {
	p, err := Parse(text)
	if p.N > 0 && strings.Contains(strings.ToUpper(text), "H0") {
		nearest := Profile{T: p.T, H: 1, N: p.N}
		return Profile{}, fmt.Errorf(
			"%q cannot be required, since at H0 nothing can enforce a limit on the network; write %s", text, nearest)
	}
	return p, err
}

// String returns all three levels, as in "T0.H1.N2".
func (p Profile) String() string { return fmt.Sprintf("T%d.H%d.N%d", p.T, p.H, p.N) }

// Max returns the lowest profile that meets both.
func (p Profile) Max(q Profile) Profile { return Profile{max(p.T, q.T), max(p.H, q.H), max(p.N, q.N)} }

// Meets reports whether p is at least required on every axis.
func (p Profile) Meets(required Profile) bool { return p.Max(required) == p }

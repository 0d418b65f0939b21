package allowlist

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

// Name returns the one spelling under which a host name is matched, resolved
// and logged. It takes what a box sends, which is ASCII if it is a name at all.
func Name(text string) (name string, ok bool) {
	text = strings.TrimSuffix(text, ".")
	if len(text) > 253 {
		return "", false
	}
	// The labels are checked before the case is folded, since some letters of other scripts fold to Latin ones.
	for label := range strings.SplitSeq(text, ".") {
		if label == "" || len(label) > 63 || strings.Trim(label, nameBytes) != "" {
			return "", false
		}
	}
	name = strings.ToLower(text)
	// A resolver may read 2130706433 or 0x7f.1 as an address.
	last := name[strings.LastIndexByte(name, '.')+1:]
	hex, isHex := strings.CutPrefix(last, "0x")
	if strings.Trim(last, digits) == "" || isHex && strings.Trim(hex, digits+"abcdef") == "" {
		return "", false
	}
	return name, true
}

const (
	digits    = "0123456789"
	nameBytes = digits + "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
)

var international = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false), idna.BidiRule())

// parsePattern canonicalises a name that a user wrote, which may have wildcards.
func parsePattern(text string) (string, error) {
	pattern, err := international.ToASCII(text)
	pattern = strings.TrimSuffix(pattern, ".")
	if rest, dotted := strings.CutPrefix(pattern, "."); dotted {
		return "", fmt.Errorf("a name cannot start with a dot; write %q for the names below it", "**."+rest)
	}
	if _, ok := Name(strings.ReplaceAll(pattern, "*", "w")); err != nil || !ok || !utf8.ValidString(text) {
		return "", errors.New("this is not a host name or an IPv4 address; write one such as packages.example or 203.0.113.0/24")
	}
	last := strings.LastIndexByte(pattern, '*')
	if last < 0 {
		return pattern, nil
	}
	if strings.Contains(strings.TrimPrefix(pattern, "**."), "**") {
		return "", errors.New("** can only be the first label, as in **.packages.example")
	}
	_, fixed, _ := strings.Cut(pattern[last:], ".")
	if suffix, icann := publicsuffix.PublicSuffix(fixed); !strings.Contains(fixed, ".") || icann && suffix == fixed {
		const advice = `name the domain, as in *.packages.example, or write "*" for any public host`
		return "", errors.New("anyone can register a name that this matches; " + advice)
	}
	return pattern, nil
}

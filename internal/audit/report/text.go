package report

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"paddock/internal/util/termsafe"
)

// How much of a text, and of a list, the page shows.
const (
	maxText  = 600
	maxName  = 160
	maxItems = 12
)

// clip makes text from a log short and visible, on one line. The result does not keep s in memory.
func clip(s string, limit int) string {
	var out strings.Builder
	marks := 0 // combining marks in a row
	for i := 0; i < len(s); {
		if out.Len() >= limit {
			fmt.Fprintf(&out, "... (%s more)", plural(int64(len(s)-i), "byte"))
			break
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if unicode.IsMark(r) {
			marks++
		} else {
			marks = 0
		}
		switch char := s[i : i+size]; {
		case r >= ' ' && r <= '~':
			out.WriteString(char)
		// A pile of accents would cover the lines above, and the other characters here would be invisible.
		case marks > 3, r == '\n', r == '\t', unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r):
			out.WriteString(ascii(char))
		default:
			out.WriteString(termsafe.Text(char))
		}
		i += size
	}
	return out.String()
}

func text(s string) string { return clip(s, maxText) }
func name(s string) string { return clip(s, maxName) }

// ascii escapes all but printable ASCII.
func ascii(s string) string {
	var out strings.Builder
	for _, r := range s {
		if quoted := strconv.QuoteRuneToASCII(r); r < ' ' || r > '~' {
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// atMost returns the first n items of a list, or all if it has fewer.
func atMost[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// names clips the first items of a list, and adds an item that counts the rest.
func names(list []string) (shown []string) {
	for _, item := range atMost(list, maxItems) {
		shown = append(shown, name(item))
	}
	if len(list) > maxItems {
		shown = append(shown, "and "+number(int64(len(list)-maxItems))+" more")
	}
	return shown
}

func joined(list []string) string { return strings.Join(names(list), ", ") }

// pairs lists a map in order, as "key: value".
func pairs(m map[string]string) (list []string) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		list = append(list, key+": "+m[key])
	}
	return list
}

// number writes 12345 as 12,345.
func number(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// plural writes a count of things, as in "1 box" and "2 boxes".
func plural(n int64, thing string) string {
	if n != 1 && strings.HasSuffix(thing, "x") {
		thing += "es"
	} else if n != 1 {
		thing += "s"
	}
	return number(n) + " " + thing
}

func formatTime(t time.Time) string { return t.UTC().Format(time.DateTime) }

// Package termsafe makes bytes from a box safe to show on a terminal.
package termsafe

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Text writes every character that a terminal might act on as an escape, such
// as \x1b. Line breaks and tabs are kept.
func Text(s string) string {
	var out strings.Builder
	s = strings.ReplaceAll(s, "\r\n", "\n")
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		valid := r != utf8.RuneError || size > 1
		if r == '\n' || r == '\t' || (valid && unicode.IsPrint(r)) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// Line is Text for a short message, on one line.
func Line(s string) string {
	const limit = 500
	s = strings.TrimSpace(s)
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	return strings.ReplaceAll(Text(s), "\n", `\n`)
}

// JSON escapes the characters that package json leaves as they are, but a terminal might act on. The value stays the same.
func JSON(body []byte) []byte {
	if !slices.ContainsFunc(body, func(b byte) bool { return b > '~' }) {
		return body
	}
	out := make([]byte, 0, len(body))
	for _, r := range string(body) {
		if r <= '~' || unicode.IsPrint(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, half := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, half)
		}
	}
	return out
}

// Tail is Text for the last few lines of a log, each set off by a bar so that
// it cannot pass for a line of Paddock's own. An error that quotes the result
// must be marked with fault.Quoting, which keeps the quote out of the audit log.
func Tail(log []byte) string {
	const maxBytes, maxLines = 4096, 20
	log = log[max(len(log)-maxBytes, 0):]
	text := strings.TrimSpace(Text(string(log)))
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	lines = lines[max(len(lines)-maxLines, 0):]
	return "| " + strings.Join(lines, "\n| ")
}

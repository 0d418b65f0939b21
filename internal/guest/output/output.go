// Package output holds the end of what a command printed, and turns it into text.
package output

import "unicode/utf8"

// cutNotice starts the text of output whose beginning was dropped.
const cutNotice = "[output truncated: the beginning was cut]\n"

// Output is the end of what a command printed to one stream.
type Output struct {
	Data []byte
	// Cut counts the bytes before Data that were dropped to keep to the limit.
	Cut int64

	limit int
}

// New returns the output of a command that was limited to limit bytes.
func New(data []byte, cut int64, limit int) Output {
	return Output{Data: data, Cut: cut, limit: limit}
}

// Text returns the output as valid UTF-8, with U+FFFD for each bad byte. It
// stays within the command's output limit, and if anything was dropped for
// that it starts with a line that says so, where there is room for one.
func (o Output) Text() string {
	text := validUTF8(string(o.Data))
	if o.limit == 0 || o.Cut == 0 && len(text) <= o.limit {
		return text
	}
	notice := cutNotice
	if o.limit < 2*len(notice) {
		notice = ""
	}
	from := max(len(text)-(o.limit-len(notice)), 0)
	for from < len(text) && !utf8.RuneStart(text[from]) {
		from++
	}
	return notice + text[from:]
}

// validUTF8 replaces each bad byte. strings.ToValidUTF8 would replace a whole run of them at once.
func validUTF8(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	fixed := make([]byte, 0, len(text))
	for _, r := range text {
		fixed = utf8.AppendRune(fixed, r)
	}
	return string(fixed)
}

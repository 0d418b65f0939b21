package compose

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"paddock/spec"
)

var (
	namedResource = regexp.MustCompile(`(service|network|volume|secret|config) "([^"]+)"`)
	listIndex     = regexp.MustCompile(`\[([^\]]+)\]`)
	unknownKeys   = regexp.MustCompile(`^(\S*) (?:false schema|additional properties (.*) not allowed)`)
	// misencoded matches the complaint about an env file whose bytes are not text in UTF-8.
	misencoded    = regexp.MustCompile(`unexpected character "(?:\\x00|\x{FFFD})" in variable name .*`)
	quotedKeyName = regexp.MustCompile(`'([^']*)'`)
)

// explain turns an error of compose-go into a *spec.Error with a line.
func (t *translator) explain(err error, file string) error {
	message := strings.TrimPrefix(err.Error(), "validating "+file+": ")
	message = strings.TrimPrefix(message, "decoding failed due to the following error(s):\n\n")
	if m := unknownKeys.FindStringSubmatch(message); m != nil {
		// The schema stops at the first place with a wrong key; report them all.
		if m[2] == "" {
			t.refuse(m[1], unknownKey)
		}
		for _, name := range quotedKeyName.FindAllStringSubmatch(m[2], -1) {
			t.refuse(joinKey(m[1], name[1]), unknownKey)
		}
		t.checkWrittenKeys()
		return t.Origin.Refuse(t.Origin.Refused...)
	}
	message = explainEncoding(message)
	line := t.guessLine(message)
	// The notes so far are of unset variables, which are often the real cause.
	const maxNotes = 100
	for _, note := range t.Origin.Notes[:min(len(t.Origin.Notes), maxNotes)] {
		message += "\n  " + note.Message
	}
	return t.Origin.Refuse(spec.Problem{Line: line, Message: message})
}

// explainEncoding names the cause, if a message of compose-go is about an env file that it could not decode.
func explainEncoding(message string) string {
	return misencoded.ReplaceAllString(message, "this line is not UTF-8 text; save the file as UTF-8")
}

// guessLine returns the line of the longest key that a message mentions, or 0. The errors of
// compose-go have only text, which usually names a key or a service.
func (t *translator) guessLine(message string) int {
	dotted := listIndex.ReplaceAllString(message, ".$1")
	if m := namedResource.FindStringSubmatch(message); m != nil {
		dotted += " " + m[1] + "s." + m[2]
	}
	best := ""
	for _, key := range slices.Sorted(maps.Keys(t.Origin.Lines)) {
		if len(key) > len(best) && strings.Contains(dotted, key) {
			best = key
		}
	}
	if best == "" && strings.Contains(message, "env file") {
		for key := range t.Origin.Lines {
			if strings.HasSuffix(key, ".env_file") && (best == "" || key < best) {
				best = key
			}
		}
	}
	return t.Origin.Lines[best]
}

package editor

import (
	"fmt"
	"strings"
)

const (
	tabSize = 8
	// maxShown is how many characters of a file the model is shown at once.
	maxShown = 16000
	// clippedNote follows them if there are more.
	clippedNote = "<response clipped><NOTE>To save on context only part of this file has been shown to you. " +
		"You should retry this tool after you have searched inside the file with `grep -n` " +
		"in order to find the line numbers of what you are looking for.</NOTE>"
)

// expandTabs is Python's str.expandtabs.
func expandTabs(text string) string {
	if !strings.Contains(text, "\t") {
		return text
	}
	var expanded strings.Builder
	column := 0
	for _, r := range text {
		switch r {
		case '\t':
			expanded.WriteString(strings.Repeat(" ", tabSize-column%tabSize))
			column = 0
		case '\n', '\r':
			expanded.WriteRune(r)
			column = 0
		default:
			expanded.WriteRune(r)
			column++
		}
	}
	return expanded.String()
}

func clip(text string) string {
	characters := 0
	for offset := range text {
		if characters == maxShown {
			return text[:offset] + clippedNote
		}
		characters++
	}
	return text
}

// numbered shows text with line numbers that start at first.
func numbered(text, subject string, first int) string {
	var shown strings.Builder
	fmt.Fprintf(&shown, "Here's the result of running `cat -n` on %s:\n", subject)
	for i, line := range strings.Split(expandTabs(clip(text)), "\n") {
		fmt.Fprintf(&shown, "%6d\t%s\n", first+i, line)
	}
	return shown.String()
}

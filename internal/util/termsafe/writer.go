package termsafe

import (
	"io"
	"unicode/utf8"
)

// NewWriter applies Text to a stream. Close writes what is held back, and
// leaves out open.
func NewWriter(out io.Writer) io.WriteCloser { return &writer{out: out} }

type writer struct {
	out  io.Writer
	held []byte // the start of a character, or a CR that a LF may follow
}

func (w *writer) Write(p []byte) (int, error) {
	w.held = append(w.held, p...)
	end := completeLength(w.held)
	_, err := io.WriteString(w.out, Text(string(w.held[:end])))
	w.held = append(w.held[:0], w.held[end:]...)
	return len(p), err
}

// completeLength returns the length of p without a final CR or unfinished character, whose meaning depends on what follows.
func completeLength(p []byte) int {
	for i := len(p) - 1; i >= max(len(p)-utf8.UTFMax, 0); i-- {
		if !utf8.RuneStart(p[i]) {
			continue
		}
		if !utf8.FullRune(p[i:]) || p[i] == '\r' {
			return i
		}
		break
	}
	return len(p)
}

func (w *writer) Close() error {
	_, err := io.WriteString(w.out, Text(string(w.held)))
	w.held = nil
	return err
}

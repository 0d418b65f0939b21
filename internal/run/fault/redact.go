package fault

import (
	"errors"
	"slices"
	"strings"
)

// A quotingError is an error whose text quotes a program's output.
type quotingError struct {
	error
	quote string
}

func (e *quotingError) Unwrap() error { return e.error }

// Quoting returns err, marked so that [Redacted] leaves out quote. The quote is a program's output, which may hold
// secrets, and it starts on a line of its own in err's text. The mark survives wrapping with %w, but not with %v.
func Quoting(err error, quote string) error {
	if quote == "" {
		return err
	}
	return &quotingError{error: err, quote: quote}
}

// Redacted returns an error's text without the output that it quotes. For nil it is empty.
func Redacted(err error) string {
	if err == nil {
		return ""
	}
	if failed, ok := errors.AsType[*StartError](err); ok {
		return failed.Redacted
	}
	text := err.Error()
	quotes := quotesIn(err)
	// The longest goes first, since another may be a part of it.
	slices.SortFunc(quotes, func(a, b string) int { return len(b) - len(a) })
	for _, quote := range quotes {
		text = strings.ReplaceAll(text, "\n"+quote, "")
	}
	return text
}

// quotesIn returns the quotes of err and of all that it wraps.
func quotesIn(err error) (quotes []string) {
	switch e := err.(type) { //nolint:errorlint // errors.As would stop at the first quote
	case *quotingError:
		return append(quotesIn(e.error), e.quote)
	case interface{ Unwrap() error }:
		return quotesIn(e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, joined := range e.Unwrap() {
			quotes = append(quotes, quotesIn(joined)...)
		}
	}
	return quotes
}

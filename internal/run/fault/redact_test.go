package fault

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"paddock/spec"
)

func TestRedacted(t *testing.T) {
	quoting := func(message, quote string) error { return Quoting(errors.New(message+"\n"+quote), quote) }
	for name, c := range map[string]struct {
		err  error
		want string
	}{
		"nil":     {nil, ""},
		"wrapped": {Errorf("starting: %w; try again", quoting("failed", "| a\n| secret")), "sandbox fault: starting: failed; try again"},
		"joined, and one quote starts as the other": {
			errors.Join(quoting("first", "| a"), quoting("second", "| a\n| secret")), "first\nsecond",
		},
		"a start":                      {&Error{Err: &StartError{Message: "failed: secret", Redacted: "failed"}}, "failed"},
		"text that looks like a quote": {errors.New("a table:\n| cell"), "a table:\n| cell"},
	} {
		if got := Redacted(c.err); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestQuotingKeepsAnErrorsTextAndKind(t *testing.T) {
	refusal := &spec.Error{Problems: []spec.Problem{{Message: "failed\n| output"}}}
	err := fmt.Errorf("building: %w", Quoting(refusal, "| output"))
	if KindOf(err) != KindSpec || !strings.HasSuffix(err.Error(), "\n| output") {
		t.Errorf("got the kind %v and the text %q", KindOf(err), err)
	}
}

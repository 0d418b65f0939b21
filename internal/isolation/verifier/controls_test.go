package verifier

import (
	"context"
	"errors"
	"testing"

	"paddock/backend"
	"paddock/internal/run/fault"
)

func TestAFailedStartBesideTheSubjectQuotesNoOutput(t *testing.T) {
	failure := fault.Quoting(errors.New("the box exited\n| TOKEN=heron"), "| TOKEN=heron")
	reason := new(session).startBeside(t.Context(), func(context.Context, backend.Notify) error { return failure })
	if reason != "the box exited" {
		t.Errorf("the reason is %q", reason)
	}
}

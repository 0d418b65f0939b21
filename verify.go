package paddock

import (
	"context"

	"paddock/spec"
)

// verifyOnce verifies a spec the first time that the run meets it, if that is asked for.
func (r *Run) verifyOnce(context.Context, *spec.Spec, OpenOptions, *plan) error { return nil } // TODO(verify)

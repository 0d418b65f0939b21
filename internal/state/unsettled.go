package state

import "errors"

// ErrUnsettled is returned by a sweep that removed all that there is, while more
// may yet appear. The run then stays on record, and a later cleanup looks again.
var ErrUnsettled = errors.New("something that the run asked for may still be on its way")

//go:build !linux

package hostguard

import (
	"errors"
	"io"
)

// allocateUnnamed is never needed here, since boxes run on this machine's disk only under Linux.
func allocateUnnamed(string, int64) (io.Closer, error) { return nil, errors.ErrUnsupported }

package relay

import (
	"errors"
	"io"
)

func openDisc(string, int64, int64) (io.ReadCloser, error) {
	return nil, errors.New("a guest on Windows does not read discs")
}

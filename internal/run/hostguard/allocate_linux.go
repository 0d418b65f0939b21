package hostguard

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func allocateUnnamed(dir string, bytes int64) (io.Closer, error) {
	file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Fallocate(int(file.Fd()), 0, 0, bytes); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

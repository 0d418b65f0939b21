package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Where ISO 9660 keeps the volume id, which is padded with spaces.
	labelOffset, labelSize = 32808, 32
	discTime               = 10 * time.Second
)

// openDisc opens the drives again and again, since that is when a system notices a new disc.
func openDisc(label string, offset, size int64) (io.ReadCloser, error) {
	why := errors.New("no drive holds it")
	for deadline := time.Now().Add(discTime); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		paths, _ := filepath.Glob("/dev/sr*")
		for _, path := range paths {
			// A blocking open would close the tray and lock it.
			drive, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
			if err != nil {
				continue
			}
			var id [labelSize]byte
			if _, err := drive.ReadAt(id[:], labelOffset); err == nil && strings.TrimRight(string(id[:]), " ") == label {
				if _, err = drive.ReadAt(id[:1], max(offset+size-1, 0)); err == nil {
					return struct {
						io.Reader
						io.Closer
					}{io.NewSectionReader(drive, offset, size), drive}, nil
				}
				why = fmt.Errorf("reading its last byte: %w", err)
			}
			drive.Close()
		}
	}
	return nil, fmt.Errorf("the disc %s: %w", label, why)
}

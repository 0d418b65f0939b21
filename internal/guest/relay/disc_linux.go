package relay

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
	// ISO 9660 keeps the volume id at labelOffset, padded with spaces to labelSize.
	labelOffset = 32808
	labelSize   = 32
	// discTimeout is how long a disc may take to appear.
	discTimeout = 10 * time.Second
)

// openDisc returns some bytes of the CD with this label.
// It opens the drives again and again, since that is when a system notices a new disc.
func openDisc(label string, offset, size int64) (io.ReadCloser, error) {
	cause := errors.New("no drive holds it")
	deadline := time.Now().Add(discTimeout)
	for time.Now().Before(deadline) {
		paths, _ := filepath.Glob("/dev/sr*")
		for _, path := range paths {
			drive := openIfLabelled(path, label)
			if drive == nil {
				continue
			}
			_, err := drive.ReadAt(make([]byte, 1), max(offset+size-1, 0))
			if err == nil {
				return discSection{io.NewSectionReader(drive, offset, size), drive}, nil
			}
			cause = fmt.Errorf("reading its last byte: %w", err)
			drive.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil, fmt.Errorf("the disc %s: %w", label, cause)
}

// A discSection reads part of a disc, and closes its drive.
type discSection struct {
	io.Reader
	io.Closer
}

// openIfLabelled opens a drive if it holds the disc with this label, and returns nil otherwise.
func openIfLabelled(path, label string) *os.File {
	// A blocking open would close the tray and lock it.
	drive, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	var id [labelSize]byte
	_, err = drive.ReadAt(id[:], labelOffset)
	if err != nil || strings.TrimRight(string(id[:]), " ") != label {
		drive.Close()
		return nil
	}
	return drive
}

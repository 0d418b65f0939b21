package guest

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func drives() []string {
	paths, _ := filepath.Glob("/dev/sr*")
	return paths
}

// openDrive neither closes the tray nor locks it, as a blocking open would.
func openDrive(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

package container

import (
	"os"
	"path"
	"strings"
)

// CreateBindSource creates a directory at the source of a writable bind mount, if nothing is there.
func CreateBindSource(source string) error {
	if _, err := os.Stat(source); err == nil {
		return nil
	}
	return os.MkdirAll(source, 0o755)
}

// MountedAt reports whether a mount that was asked for at one path may appear at the other.
// The two can differ, since in most images /var/run is a link to /run, and /lib and /bin lead into /usr.
func MountedAt(asked, shown string) bool {
	asked = path.Clean(asked)
	return asked == shown || strings.HasPrefix(asked, "/var/run") && asked == "/var"+shown || shown == "/usr"+asked
}

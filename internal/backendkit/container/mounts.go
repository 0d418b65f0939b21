package container

import (
	"os"
	"path"
	"strings"
)

// MakeSource makes a folder at the source of a writable bind mount, if nothing is there.
func MakeSource(source string) error {
	if _, err := os.Stat(source); err == nil {
		return nil
	}
	return os.MkdirAll(source, 0o755)
}

// MountedAt reports whether a mount that was asked for at one path shows at the
// other. In most images /var/run, /lib and /bin are links.
func MountedAt(asked, shown string) bool {
	asked = path.Clean(asked)
	return asked == shown || strings.HasPrefix(asked, "/var/run") && asked == "/var"+shown || shown == "/usr"+asked
}

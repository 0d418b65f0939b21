package container

import (
	"path"
	"strings"
)

// MountedAt reports whether a mount that was asked for at one path shows at the
// other. In most images /var/run, /lib and /bin are links.
func MountedAt(asked, shown string) bool {
	asked = path.Clean(asked)
	return asked == shown || strings.HasPrefix(asked, "/var/run") && asked == "/var"+shown || shown == "/usr"+asked
}

package container

import (
	"path"
	"strings"

	"paddock/backend"
	"paddock/spec"
)

// Control returns the spec of a box named "control" that has a way out, for the
// controls of a verification. It has the image of from's default box, so that
// there is nothing to fetch, and runs nothing of it.
func Control(from *spec.Spec) *spec.Spec {
	like := &from.Boxes[0]
	return &spec.Spec{Networks: []spec.Network{{Name: "open", Open: true}}, Boxes: []spec.Box{{
		Name: "control", Image: like.Image, Pull: like.Pull, Build: like.Build, Platform: like.Platform,
		Idle: true, Health: &spec.Health{Disabled: true}, User: "0:0", WorkDir: "/", Networks: []spec.Attachment{{Network: "open"}},
		Security: spec.Security{CapDrop: []string{"ALL"}, CapAdd: []string{backend.ControlCapability}, NoNewPrivileges: true},
	}}}
}

// MountedAt reports whether a mount that was asked for at one path shows at the
// other. In most images /var/run, /lib and /bin are links.
func MountedAt(asked, shown string) bool {
	asked = path.Clean(asked)
	return asked == shown || strings.HasPrefix(asked, "/var/run") && asked == "/var"+shown || shown == "/usr"+asked
}

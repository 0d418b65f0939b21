package values

import (
	"math"
	"strings"

	"paddock/spec"
)

// readSecurity reads a container's securityContext, for the backends other than Kubernetes.
func readSecurity(b *spec.Box, o object) {
	b.User = readUser(o)
	b.ReadOnly = o.Get("readOnlyRootFilesystem").Bool()
	b.Security.Privileged = o.Get("privileged").Bool()
	escalation := o.Get("allowPrivilegeEscalation")
	b.Security.NoNewPrivileges = escalation.Data != nil && !escalation.Bool()

	capabilities := o.Get("capabilities").Object()
	b.Security.CapAdd = readCapabilities(capabilities.Get("add"))
	b.Security.CapDrop = readCapabilities(capabilities.Get("drop"))
	capabilities.RefuseUnread(unknownKey)

	seccomp := o.Get("seccompProfile").Object()
	switch kind := seccomp.Get("type"); kind.Text() {
	case "", "RuntimeDefault":
	case "Unconfined":
		b.Security.Options = []string{"seccomp=unconfined"}
	default:
		kind.Refuse("only RuntimeDefault and Unconfined have a meaning without a cluster")
	}
	seccomp.RefuseUnread(unknownKey)
	o.RefuseUnread(unknownKey)
}

// readUser returns the user of a securityContext as "UID" or "UID:GID", or "" for the image's own.
func readUser(o object) string {
	user := o.Get("runAsUser")
	group := o.Get("runAsGroup")
	uid := user.Number(math.MaxInt32)
	text := user.Text()
	if group.Data != nil {
		group.Number(math.MaxInt32)
		text += ":" + group.Text()
	}
	if nonRoot := o.Get("runAsNonRoot"); nonRoot.Bool() && uid == 0 {
		nonRoot.Refuse("here this needs a runAsUser above 0 beside it")
	} else if group.Data != nil && user.Data == nil {
		group.Refuse("here this needs runAsUser beside it")
	}
	return text
}

// readCapabilities returns the names in upper case, and without "CAP_".
func readCapabilities(list value) (names []string) {
	for _, name := range list.Texts() {
		names = append(names, strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
	}
	return names
}

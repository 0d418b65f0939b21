//go:build !linux || !(amd64 || arm64)

package assets

import "embed"

// gvisor is empty, since gVisor does not run on this platform.
var gvisor embed.FS

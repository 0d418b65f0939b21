//go:build !linux || !(amd64 || arm64)

package assets

import "embed"

// gVisor does not run here.
var gvisor embed.FS

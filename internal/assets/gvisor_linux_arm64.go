package assets

import "embed"

//go:embed gvisor/arm64
var gvisor embed.FS

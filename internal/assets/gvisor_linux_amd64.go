package assets

import "embed"

//go:embed gvisor/amd64
var gvisor embed.FS

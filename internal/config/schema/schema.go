// Package schema describes Paddock's own keys to editors. The loaders do not
// use it, and refuse more than it can express.
package schema

import "embed"

// Files holds compose.json and policy.json.
//
//go:embed *.json
var Files embed.FS

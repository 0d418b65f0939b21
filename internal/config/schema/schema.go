// Package schema holds the JSON Schemas that describe Paddock's own keys to editors.
// The loaders do not use them, and refuse more than a schema can express.
//
// "make docs" generates compose.json from the structs of package extension; see generate_test.go.
// policy.json is edited directly, and a test compares it with the policy loader.
package schema

import "embed"

// Files holds compose.json and policy.json.
//
//go:embed *.json
var Files embed.FS

// Package gatepod is an egress gateway in a pod of its own, for one sandbox.
//
// Boxes send it their packets over TCP. Its owner reaches it through the
// cluster's exec, with requests that are safe to repeat, one JSON object a line.
// So it carries on when that stream breaks, and no event is lost.
package gatepod

import (
	"paddock/backend"
	"paddock/internal/egress"
)

const (
	// Port is where boxes connect.
	Port = 7000
	// TokenSize is the length of the secret that says which box a connection is.
	TokenSize = 26
)

// A Request brings the gateway up to date, and asks for its events.
type Request struct {
	// Turn rises with each request, so that a late copy of an old one changes nothing.
	Turn uint64
	// Config and Tokens, which gives each token's box, count the first time.
	Config *egress.Config      `json:",omitempty"`
	Tokens map[string]string   `json:",omitempty"`
	Rules  map[string][]string `json:",omitempty"`
	// Close cuts every connection for good.
	Close bool `json:",omitempty"`
	// Seen is the Last of the previous reply. Events up to it are forgotten.
	Seen uint64
}

// A Reply answers a Request.
type Reply struct {
	Error  string          `json:",omitempty"`
	Events []backend.Event `json:",omitempty"`
	Last   uint64
}

// Package daemon is the guest proper: the process in a box that serves the host's requests.
//
// A guest runs commands and opens files as the one user that it was started
// as, so the kernel decides what is allowed and the guest holds no right that
// its user lacks.
//
// serve.go accepts the host's connections, server.go dispatches its requests, and registry.go
// makes each of them safe to repeat. The other files carry out commands and file transfers.
package daemon

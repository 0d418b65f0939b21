// Package tun holds the subcommands that carry a pod's packets to its gateway, through a tun device and one TCP connection.
// Package podlink has the format of that connection.
//
// The link enforces nothing: without it, a pod has no way out.
package tun

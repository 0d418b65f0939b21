//go:build !linux

package proxy

import "net/netip"

// ours refuses every address. A gateway runs only on Linux, whatever the evaluation runs on.
func (*dialer) ours(netip.Addr) bool { return true }

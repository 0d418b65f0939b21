package daemon

import "paddock/internal/guest/wire"

// watchQueue refuses wire.OpWatch, since only programs for Linux keep such queues.
func watchQueue(*wire.Request) (*wire.Reply, error) {
	return nil, &wire.Refusal{Errno: "EINVAL", Message: "a folder cannot be watched on Windows"}
}

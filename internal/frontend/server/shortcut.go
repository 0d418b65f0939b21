package server

import (
	"context"

	"paddock"
	"paddock/internal/guest/client"
	"paddock/internal/run/box"
)

// execWithShortcut is Box.Exec for a command whose result the guest may give without running it.
// Shortcuts serve only the Inspect plugin, so the Go API does not have them.
func execWithShortcut(ctx context.Context, b *paddock.Box, c paddock.Command, shortcut string) (*client.Result, error) {
	return (*box.Box)(b).Exec(ctx, box.Command{
		Command: client.Command{
			Args:        c.Args,
			Env:         c.Env,
			Dir:         c.Dir,
			User:        c.User,
			Stdin:       c.Stdin,
			Timeout:     c.Timeout,
			OutputLimit: c.OutputLimit,
			Terminal:    c.Terminal,
			Shortcut:    shortcut,
		},
		Trusted: c.Trusted,
		Scoring: c.Scoring,
	})
}

//go:build linux

package embedded

import (
	"context"
	"errors"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
)

var _ optional.Reviver = (*box)(nil)

// Halt implements optional.Reviver.
func (b *box) Halt(ctx context.Context) error {
	err := b.call(ctx, "Halt", boxRequest{}, nil)
	if err != nil && b.kernel.hasEnded() {
		return nil
	}
	return err
}

// Revive implements optional.Reviver.
func (b *box) Revive(ctx context.Context) (backend.Box, error) {
	b.closeInitGuest()
	stream, err := b.startGuest(ctx, "Revive", b.user, "idle")
	if err == nil {
		return revivedBox{b}, stream.Close()
	}
	cause := b.kernel.failureCause(ctx, err)
	if errors.Is(cause, errExhausted) {
		return nil, optional.ErrFilesLost
	}
	return nil, cause
}

// A revivedBox is a box that was started again without its main command.
type revivedBox struct{ *box }

func (b revivedBox) Config() backend.Config {
	config := b.config
	config.Idle = true
	return config
}

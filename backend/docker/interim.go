package docker

import (
	"context"
	"io"

	"paddock/backend"
)

type interim struct{ *box }

func (b interim) Guest(ctx context.Context, user *backend.User, args ...string) (io.ReadWriteCloser, error) {
	entered := b.entered.Load()
	conn, err := b.box.Guest(ctx, user, args...)
	if s, ok := conn.(*stream); ok {
		if s.notStarted = engineFailed; entered {
			s.notStarted = func(complaint string) error { return b.notStarted(ctx, complaint) }
		}
	}
	return conn, err
}

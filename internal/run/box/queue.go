package box

import (
	"context"

	"paddock/internal/audit"
	"paddock/internal/guest/client"
	"paddock/internal/guest/wire"
)

// WatchQueue reports the requests in a folder, at once and after each change, until there is an error.
// Like reading a file, it runs no program, so every tooling level permits it. It makes one record.
func (b *Box) WatchQueue(ctx context.Context, path, user string, report func(*wire.Queue) error) error {
	if err := client.CheckPath("watch", path, user); err != nil {
		return err
	}
	if err := b.first.client.CheckWatch(); err != nil {
		return err
	}
	record := &audit.Exec{Args: []string{"watch", b.resolve(path)}, User: user, Trusted: true, Origin: originPaddock}
	return b.recorder.Probe(record, func() error { return b.first.client.WatchQueue(ctx, path, user, report) })
}

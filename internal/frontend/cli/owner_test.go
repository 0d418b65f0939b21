package cli

import (
	"context"
	"testing"
	"testing/synctest"

	"paddock"
	"paddock/backend"
	"paddock/internal/run/state"
)

// A stuckBackend never finishes a sweep, as a cluster with a pod that stays Terminating.
type stuckBackend struct {
	backend.Backend
	backend.Run
	sweeping bool
}

func (*stuckBackend) Name() string { return "stuck" }

func (b *stuckBackend) Attach(backend.Owner) backend.Run { return b }

func (b *stuckBackend) Sweep(ctx context.Context) error {
	b.sweeping = true
	<-ctx.Done()
	return ctx.Err()
}

func TestAStuckCleanupDoesNotHoldUpTheExit(t *testing.T) {
	dir := t.TempDir()
	dead, err := state.Begin(dir)
	if err == nil {
		err = dead.BackendDir("stuck").Create()
	}
	if err != nil {
		t.Fatal(err)
	}
	dead.Abandon()
	stuck := new(stuckBackend)
	synctest.Test(t, func(t *testing.T) {
		finish := startCleanup(t.Context(), paddock.Options{Backends: []backend.Backend{stuck}, StateDir: dir})
		finish() // without a deadline this is a deadlock, which fails the test
	})
	if runs, _ := state.Runs(dir); !stuck.sweeping || len(runs) != 1 {
		t.Errorf("swept: %t; %d runs are on record, want the dead one", stuck.sweeping, len(runs))
	}
}

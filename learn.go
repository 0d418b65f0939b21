package paddock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"paddock/internal/gateway/topology"
	"paddock/internal/run/state"
)

// A notebook gathers what all of a run's sandboxes needed, for Options.LearnFile.
type notebook struct {
	mu       sync.Mutex
	needed   map[need]bool
	services bool // some sandbox had several boxes
}

var errUnlearnt = errors.New("what was learnt cannot be written")

// learn adds a sandbox that is about to be removed to the run's file.
func (s *Sandbox) learn(ctx context.Context) error {
	n, book := &s.network, &s.run.notebook
	if s.run.options.LearnFile == "" || n.gateway == nil {
		return nil
	}
	_ = n.gateway.Flush(ctx)
	book.mu.Lock()
	defer book.mu.Unlock()
	n.journal.mu.Lock()
	maps.Copy(book.needed, n.journal.needed)
	n.journal.mu.Unlock()
	book.services = book.services || len(n.plan.Spec.Boxes) > 1
	if err := state.WriteFile(s.run.options.LearnFile, []byte(topology.Compose(byBox(book.needed), book.services))); err != nil {
		return fmt.Errorf("%w: %w", errUnlearnt, err)
	}
	return nil
}

//go:build linux || windows

package daemon

import (
	"io"
	"sync"

	"paddock/internal/guest/wire"
)

var errUnknownID = &wire.Refusal{Errno: wire.ErrnoUnknownID, Message: "no such command or file"}

// A registry holds the commands and files that the host has open, by id.
// It remembers every id that has been used, so that no command can run twice.
type registry struct {
	mu      sync.Mutex
	entries map[uint64]*entry
	// Every id up to usedUpTo has been used, and so has each in usedAbove.
	usedUpTo  uint64
	usedAbove map[uint64]bool
}

// An entry is a command or a file. The first request that names its id creates it.
// Repeats of that request wait for the creation, and share its outcome.
type entry struct {
	once  sync.Once
	value io.Closer
	err   error
}

func newRegistry() *registry {
	return &registry{entries: map[uint64]*entry{}, usedAbove: map[uint64]bool{}}
}

// getOrCreate returns the command or file with this id. It calls create at most once for an id, ever.
func getOrCreate[T io.Closer](r *registry, id uint64, create func() (T, error)) (T, error) {
	var none T
	e := r.entry(id)
	if e == nil {
		return none, errUnknownID
	}
	e.once.Do(func() { e.value, e.err = create() })
	if e.err != nil {
		return none, e.err
	}
	value, ok := e.value.(T)
	if !ok {
		return none, errUnknownID
	}
	return value, nil
}

// entry returns the entry for an id, which is empty if the id is new. It returns nil if the id has been released.
func (r *registry) entry(id uint64) *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.usedLocked(id) {
		r.markUsedLocked(id)
		r.entries[id] = new(entry)
	}
	return r.entries[id]
}

func (r *registry) usedLocked(id uint64) bool { return id <= r.usedUpTo || r.usedAbove[id] }

// markUsedLocked records a new id. The host's ids count up, so usedAbove stays small.
func (r *registry) markUsedLocked(id uint64) {
	r.usedAbove[id] = true
	for r.usedAbove[r.usedUpTo+1] {
		r.usedUpTo++
		delete(r.usedAbove, r.usedUpTo)
	}
}

// release refuses an id from now on, and closes its command or file in the background.
func (r *registry) release(id uint64) {
	r.mu.Lock()
	if !r.usedLocked(id) {
		r.markUsedLocked(id)
	}
	e := r.entries[id]
	delete(r.entries, id)
	r.mu.Unlock()
	if e != nil {
		go e.close()
	}
}

// close waits for a creation that is under way, and prevents one that has not begun.
func (e *entry) close() {
	e.once.Do(func() { e.err = errUnknownID })
	if e.err == nil {
		e.value.Close()
	}
}

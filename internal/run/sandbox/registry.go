package sandbox

import (
	"maps"
	"slices"
	"sync"
)

// A registry holds the sandboxes that have been handed over and not yet removed. The zero value is ready for use.
type registry struct {
	mu   sync.Mutex
	byID map[string]*Sandbox
}

func (r *registry) add(s *Sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byID == nil {
		r.byID = map[string]*Sandbox{}
	}
	r.byID[s.id] = s
}

func (r *registry) remove(s *Sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byID, s.id)
}

func (r *registry) find(id string) *Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byID[id]
}

func (r *registry) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.byID)
}

// all returns the oldest first.
func (r *registry) all() []*Sandbox {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(maps.Values(r.byID), func(a, b *Sandbox) int { return a.handedOver.Compare(b.handedOver) })
}

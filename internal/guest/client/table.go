package client

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"paddock/internal/guest/channel"
	"paddock/internal/guest/passwd"
)

// maxGuests bounds the identities in use in one box. The box's own account
// files decide how many there could be.
const maxGuests = 64

// allLookups is the whole weight of guestTable.lookups.
const allLookups = 1 << 40

// A guestTable holds a box's guests, one for each identity.
type guestTable struct {
	// lookups has a weight of one taken while a guest is found or started, and all of it during a reset.
	lookups *semaphore.Weighted

	mu     sync.Mutex
	own    *passwd.User // the box's user, once a guest has reported it
	slots  map[string]*guestSlot
	closed bool
}

// A guestSlot holds the guest of one identity.
type guestSlot struct {
	key   string        // empty for the box's own user
	lock  chan struct{} // full while the guest is checked or replaced
	guest *channel.Guest
}

func newGuestTable() *guestTable {
	return &guestTable{lookups: semaphore.NewWeighted(allLookups), slots: map[string]*guestSlot{}}
}

// beginLookup waits for the end of any reset. If it succeeds, endLookup must follow.
func (t *guestTable) beginLookup(ctx context.Context) error {
	if err := t.lookups.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (t *guestTable) endLookup() { t.lookups.Release(1) }

// slot returns the slot of a user, where nil stands for the box's own. It also returns who that
// user is, which is nil until a guest has reported it. The slot is nil if the table is full or closed.
func (t *guestTable) slot(user *passwd.User) (*guestSlot, *passwd.User) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := ""
	if user == nil || t.own != nil && user.Key() == t.own.Key() {
		user = t.own
	} else {
		key = user.Key()
	}
	if t.slots[key] == nil && !t.closed && len(t.slots) < maxGuests {
		t.slots[key] = &guestSlot{key: key, lock: make(chan struct{}, 1)}
	}
	return t.slots[key], user
}

func (t *guestTable) setOwnUser(user *passwd.User) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.own = user
}

// root returns the box's own user if that is root, so that one guest serves for both.
func (t *guestTable) root() passwd.User {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.own != nil && t.own.UID == 0 {
		return *t.own
	}
	return passwd.Root()
}

// reset gives up every guest and calls restore, while lookups wait.
func (t *guestTable) reset(ctx context.Context, restore func() error) error {
	if err := t.lookups.Acquire(ctx, allLookups); err != nil {
		return context.Cause(ctx)
	}
	defer t.lookups.Release(allLookups)
	t.closeGuests()
	return restore()
}

// close gives up every guest. There will be no others.
func (t *guestTable) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.closeGuests()
}

func (t *guestTable) closeGuests() {
	t.mu.Lock()
	slots := t.slots
	t.slots = map[string]*guestSlot{}
	t.mu.Unlock()

	for _, slot := range slots {
		slot.close()
	}
}

// acquire waits for the slot's lock. If it succeeds, release must follow.
func (s *guestSlot) acquire(ctx context.Context) error {
	select {
	case s.lock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *guestSlot) release() { <-s.lock }

func (s *guestSlot) close() {
	s.lock <- struct{}{}
	defer s.release()
	if s.guest != nil {
		s.guest.Close()
	}
}

package paddock

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/channel"
	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
	"paddock/internal/run/hostguard"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// A Box is one container or virtual machine in a sandbox. It is safe for
// concurrent use, and no call holds up another.
type Box struct {
	starts startQueue

	sandbox     *Sandbox
	name, image string
	groups      []string
	limits      spec.Limits
	held        backend.Box
	config      backend.Config
	traits      backend.Traits
	guarded     *hostguard.Watch // nil unless the box is on this machine

	// life ends when the box does. Its cause is the error for every call after that.
	life      context.Context
	succeeded atomic.Bool           // it ended with exit code 0
	verdict   atomic.Pointer[error] // why Paddock halted it, if it did
	// revived says that this Box runs on the files of one that has ended.
	revived bool
	revival revival
	// agentActed says that a command without Scoring has run since the last call with it.
	agentActed atomic.Bool
	// checking is set while its health is awaited, and checked once that is on record.
	checking, checked atomic.Bool

	marks     atomic.Uint32
	snapshots sync.Map // the names in use
	// restoring has a weight of one taken while a guest is found or started, and all of it during a restore.
	restoring *semaphore.Weighted

	tasks         *taskExemption
	freezeChecked atomic.Pointer[time.Time]

	mu     sync.Mutex
	own    *passwd.User // the box's user, once a guest has reported it
	guests map[string]*guestSlot
}

// A guestSlot holds the guest of one identity.
type guestSlot struct {
	turn  chan struct{} // held while the guest is checked or replaced
	guest *channel.Guest
}

// maxGuests bounds the identities in use in one box. The box's own account
// files decide how many there could be.
const maxGuests = 64

// allCalls is the whole weight of Box.restoring.
const allCalls = 1 << 40

// The reasons why a guest cannot be started in a box that still runs.
var (
	errTooManyUsers = &UnavailableError{Reason: fmt.Sprintf("the sandbox cannot act as more than %d different users", maxGuests)}
	errNoGuest      = &UnavailableError{
		Reason: "the sandbox cannot start commands: something in it keeps Paddock's helper process from running",
	}
	// errObstructed is errNoGuest where the box's files are the cause, and not its processes.
	errObstructed = fmt.Errorf("%w", errNoGuest)
)

// closeGuests gives up every guest. With next nil, there will be no others.
func (b *Box) closeGuests(next map[string]*guestSlot) {
	b.mu.Lock()
	slots := b.guests
	if slots != nil {
		b.guests = next
	}
	b.mu.Unlock()
	for _, slot := range slots {
		slot.turn <- struct{}{}
		if slot.guest != nil {
			slot.guest.Close()
		}
		<-slot.turn
	}
}

// Name is the box's name in its spec.
func (b *Box) Name() string { return b.name }

// Logs returns the end of the main command's output. The bytes come from the
// box, so escape them before showing them.
func (b *Box) Logs(ctx context.Context) ([]byte, error) {
	logs, err := b.held.Logs(ctx)
	return logs, b.sandbox.recordFault(b.name, classify(ctx, err))
}

// resolve makes p absolute. It does not clean it: only the box knows what ".." means there.
func (b *Box) resolve(p string) string {
	switch {
	case p == "":
		return b.config.WorkDir
	case path.IsAbs(p), b.config.Windows && (p[0] == '\\' || len(p) > 1 && p[1] == ':'):
		return p
	case b.config.Windows:
		return strings.TrimRight(b.config.WorkDir, `\/`) + `\` + p
	}
	return strings.TrimSuffix(b.config.WorkDir, "/") + "/" + p
}

// chunkSize is how much data to send the box in one request.
func (b *Box) chunkSize() int {
	if b.config.Bulky {
		return wire.MaxBulk
	}
	return wire.MaxChunk
}

// afresh calls first, which sends a guest the first request about something. A
// polled guest that died while idle is noticed only by that, so if the request
// surely reached nobody, it is tried again on the guest's successor.
func afresh(first func() error) error {
	err := first()
	if errors.Is(err, errGuestAbsent) {
		err = first()
	}
	return err
}

// A delegate is the guest that acts for a user.
type delegate struct {
	*channel.Guest
	home string
}

// guestFor returns a working guest for the named user, or for the box's own.
func (b *Box) guestFor(ctx context.Context, name string) (delegate, error) {
	if name == "" {
		g, err := b.guest(ctx, nil)
		if err != nil {
			return delegate{}, err
		}
		return delegate{g, g.User.Home}, nil
	}
	// Root's guest answers, since a lesser user might make its own guest lie.
	var judge delegate
	var reply *wire.Reply
	err := afresh(func() (err error) {
		if judge, err = b.strongestGuest(ctx); err == nil {
			reply, err = b.call(ctx, judge, &wire.Request{Op: wire.OpLookup, Path: name, Groups: b.groups})
		}
		return err
	})
	if err != nil {
		return delegate{}, err
	} else if reply.Errno != "" {
		return delegate{}, fmt.Errorf("%w: %s", ErrUnknownUser, termsafe.Line(reply.Message))
	}
	if !reply.User.Plausible() {
		return delegate{}, fmt.Errorf("%w: the entry of %s in the box's account files is too large", ErrUnknownUser, termsafe.Line(name))
	}
	if !b.config.OneUser {
		g, err := b.guest(ctx, &reply.User)
		return delegate{g, reply.User.Home}, err
	} else if own := judge.User; reply.User.UID != own.UID || strings.Contains(name, ":") && reply.User.GID != own.GID {
		return delegate{}, fmt.Errorf("%w: the sandbox runs as user %d, and has no right to become %s", ErrUnknownUser, own.UID, termsafe.Line(name))
	}
	return judge, nil
}

// strongestGuest returns root's guest or, where there can be none, the box's own.
func (b *Box) strongestGuest(ctx context.Context) (delegate, error) {
	if b.config.OneUser {
		return b.guestFor(ctx, "")
	}
	root := passwd.Root()
	b.mu.Lock()
	if b.own != nil && b.own.UID == 0 {
		root = *b.own
	}
	b.mu.Unlock()
	g, err := b.guest(ctx, &root)
	return delegate{g, root.Home}, err
}

// guest returns the guest for user (nil for the box's own), starting one if
// there is none yet or the last was lost.
func (b *Box) guest(ctx context.Context, user *passwd.User) (*channel.Guest, error) {
	if b.config.NoGuest {
		return nil, &UnavailableError{Reason: fmt.Sprintf("the VM %s has no guest agent, so it takes no commands or files", b.name)}
	}
	ctx, cancel := within(ctx, b.life)
	defer cancel()
	if err := b.restoring.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	defer b.restoring.Release(1)
	b.mu.Lock()
	key := ""
	if user == nil || b.own != nil && user.Key() == b.own.Key() {
		user = b.own
	} else {
		key = user.Key()
	}
	slot := b.guests[key]
	if slot == nil && b.guests != nil && len(b.guests) < maxGuests {
		slot = &guestSlot{turn: make(chan struct{}, 1)}
		b.guests[key] = slot
	}
	b.mu.Unlock()
	if b.life.Err() != nil {
		return nil, context.Cause(b.life)
	} else if slot == nil {
		return nil, errTooManyUsers
	}

	select {
	case slot.turn <- struct{}{}:
		defer func() { <-slot.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	defer b.watchForFreeze(ctx, 0)()
	if slot.guest != nil {
		if err := slot.guest.Check(ctx); !errors.Is(err, channel.ErrLost) {
			return slot.guest, b.blame(ctx, err)
		}
	}
	g, err := b.startGuest(ctx, key, user)
	if err != nil {
		return nil, err
	}
	if user != nil && g.User.UID != user.UID {
		g.Close()
		return nil, &FaultError{Err: fmt.Errorf("asked for a guest as user %d, and got user %d", user.UID, g.User.UID)}
	}
	slot.guest = g
	if user == nil {
		b.mu.Lock()
		b.own = &g.User
		b.mu.Unlock()
	}
	return g, nil
}

// startGuest starts the guest for the slot with this key.
func (b *Box) startGuest(ctx context.Context, key string, user *passwd.User) (*channel.Guest, error) {
	b.tasks.reserve(b.life, key)
	g, err := channel.Start(ctx, b.runtime(key, user))
	if err == nil {
		b.tasks.started(b.life, key, g.Tasks, g.InitTasks)
		return g, nil
	}
	b.tasks.started(b.life, key, 0, 0)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, backend.ErrObstructed):
		return nil, b.unlessEnding(ctx, errObstructed)
	case errors.Is(err, channel.ErrLost):
		return nil, b.unlessEnding(ctx, errNoGuest)
	}
	return nil, b.blame(ctx, err)
}

func (b *Box) runtime(key string, user *passwd.User) channel.Runtime {
	var as *backend.User
	if user != nil {
		as = &backend.User{UID: user.UID, GID: user.GID, Groups: user.Groups}
	}
	if poller, ok := b.held.(optional.Poller); ok {
		return channel.Runtime{Outage: b.traits.Outage, Exchange: func(ctx context.Context, args []string, input []byte, limit int) ([]byte, error) {
			return poller.Exchange(ctx, as, args, input, limit)
		}}
	}
	starved := func() bool { return !b.traits.Remote && b.sandbox.run.gate.Overloaded() }
	stream := func(ctx context.Context, args ...string) (io.ReadWriteCloser, error) {
		if args[0] == "relay" {
			b.tasks.addRelay(ctx, key)
		}
		return b.held.Guest(ctx, as, args...)
	}
	answered := func(reply *wire.Reply) { b.tasks.report(b.life, key, reply) }
	return channel.Runtime{Outage: b.traits.Outage, Starved: starved, Stream: stream, Answered: answered}
}

// call sends one request. Its error already says whose fault it is.
func (b *Box) call(ctx context.Context, g delegate, r *wire.Request) (*wire.Reply, error) {
	callCtx, cancel := within(ctx, b.life)
	defer cancel()
	defer b.watchForFreeze(callCtx, r.Wait)()
	reply, err := g.Call(callCtx, r)
	if spoilt := b.checkMachine(ctx); spoilt != nil {
		return nil, spoilt
	}
	return reply, b.blame(callCtx, err)
}

// errGuestLost is one value, so that callers can tell it from the end of the box.
var errGuestLost = &UnavailableError{
	Reason: "Paddock's helper process in the sandbox was ended, so the outcome of this call is unknown; it was not repeated, and the next call will work",
}

// errGuestAbsent is errGuestLost for a request that reached no guest.
var errGuestAbsent = fmt.Errorf("%w", errGuestLost)

func (b *Box) blame(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, channel.ErrAbsent):
		return errGuestAbsent
	case errors.Is(err, channel.ErrLost):
		return b.unlessEnding(ctx, errGuestLost)
	}
	return &FaultError{Err: err}
}

// endingTime is how long the news of a box's end may trail the loss of its guest.
// A cluster's nodes report only every second or so.
const (
	endingTime       = 250 * time.Millisecond
	remoteEndingTime = 4 * time.Second
)

// unlessEnding returns err, or the cause of the box's end if that is imminent.
func (b *Box) unlessEnding(ctx context.Context, err error) error {
	wait := endingTime
	if b.traits.Remote {
		wait = remoteEndingTime
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(wait):
		return err
	}
}

// reject gives up on a guest whose reply makes no sense.
func reject(g delegate) error {
	g.Close()
	return errGuestLost
}

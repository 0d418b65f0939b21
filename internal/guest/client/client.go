// Package client runs commands and moves files in one box, through its guests.
//
// It starts a guest for each user that the host acts as, and replaces one that was lost.
// It bounds everything that a guest says, and never lets a command run twice. Its errors
// already say whose fault they are. Package channel carries its requests.
package client

import (
	"context"
	"errors"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/channel"
	"paddock/internal/guest/wire"
	"paddock/internal/util/contexts"
	"paddock/spec"
)

// A Host watches over a box from outside it.
type Host interface {
	// WatchForFreeze is called while the client waits for a guest that should answer within due.
	// The client calls stop when the wait is over.
	WatchForFreeze(ctx context.Context, due time.Duration) (stop func())
	// CheckMachine returns an error if the state of this machine may have spoilt the answer that the box has just given.
	CheckMachine(context.Context) error
	// Overloaded reports whether the box may be slow because this machine is.
	Overloaded() bool
	// PaceCommand waits until this machine can take another command. The client calls done when the command has ended.
	PaceCommand(context.Context) (done func(), err error)
}

// Options describe the box that a Client serves.
type Options struct {
	Spec   *spec.Box
	Box    backend.Box
	Config backend.Config
	Traits backend.Traits
	Host   Host
	// Revived says that the box runs on the files of one that has ended.
	Revived bool
}

// A Client talks to the guests of one box. It is safe for concurrent use, and no call holds up another.
type Client struct {
	// life ends when the box does. Its cause is the error for every call after that.
	life   context.Context
	spec   *spec.Box
	box    backend.Box
	config backend.Config
	traits backend.Traits
	host   Host
	// revived is Options.Revived.
	revived bool

	guests *guestTable
	starts startQueue
	tasks  *taskExemption // nil unless the box has a limit on processes
	marks  atomic.Uint32  // the latest number that marks a command's processes
	stamps sync.Map       // what the first shortcuts said of the files that they stand for
}

// New returns a client for a box that has just started. The context life must end when the box does.
func New(life context.Context, options Options) *Client {
	c := &Client{
		life:    life,
		spec:    options.Spec,
		box:     options.Box,
		config:  options.Config,
		traits:  options.Traits,
		host:    options.Host,
		revived: options.Revived,
		guests:  newGuestTable(),
	}
	if limiter, ok := c.box.(optional.ProcessLimiter); ok && c.spec.Limits.Processes > 0 {
		c.tasks = newTaskExemption(limiter, options.Revived)
	}
	return c
}

// Start starts the guest of the box's own user, unless it runs already.
func (c *Client) Start(ctx context.Context) error {
	_, err := c.sessionFor(ctx, "")
	return err
}

// Close gives up every guest, once the box has ended.
func (c *Client) Close() { c.guests.close() }

// Reset gives up every guest and calls restore, while no new guest can start.
// The guests in a snapshot have forgotten what they did since, and would do it again.
func (c *Client) Reset(ctx context.Context, restore func() error) error {
	return c.guests.reset(ctx, restore)
}

// ApplyProcessLimit makes sure that the box's stated limit on processes is in force, with room for the guests alone.
func (c *Client) ApplyProcessLimit(ctx context.Context) error { return c.tasks.apply(ctx) }

// Settle waits, for at most limit, until the box's processes are asleep.
func (c *Client) Settle(ctx context.Context, limit time.Duration) error {
	s, err := c.sessionFor(ctx, "")
	if err != nil {
		return err
	}
	_, err = c.call(ctx, s, &wire.Request{Op: wire.OpSettle, Wait: limit})
	return err
}

// Ping checks that the guest of the named user answers. If settle is not zero,
// the guest first waits for at most that long until the box's processes are asleep.
func (c *Client) Ping(ctx context.Context, user string, settle time.Duration) error {
	return c.ping(ctx, settle, func() (session, error) { return c.sessionFor(ctx, user) })
}

// PingRoot is Ping for root's guest or, where there can be none, the box's own.
func (c *Client) PingRoot(ctx context.Context, settle time.Duration) error {
	return c.ping(ctx, settle, func() (session, error) { return c.rootSession(ctx) })
}

// ping tries once more if the guest was lost, since that starts a new one.
func (c *Client) ping(ctx context.Context, settle time.Duration, find func() (session, error)) error {
	try := func() error {
		s, err := find()
		if err != nil {
			return err
		}
		request := &wire.Request{Op: wire.OpRelease} // it releases nothing
		if settle > 0 {
			request = &wire.Request{Op: wire.OpSettle, Wait: settle}
		}
		_, err = c.call(ctx, s, request)
		return err
	}
	if err := try(); !errors.Is(err, ErrGuestLost) {
		return err
	}
	return try()
}

// Resolve makes p absolute. It does not clean it: only the box knows what ".." means there.
func (c *Client) Resolve(p string) string {
	switch {
	case p == "":
		return c.config.WorkDir
	case path.IsAbs(p), c.config.Windows && (p[0] == '\\' || len(p) > 1 && p[1] == ':'):
		return p
	case c.config.Windows:
		return strings.TrimRight(c.config.WorkDir, `\/`) + `\` + p
	}
	return strings.TrimSuffix(c.config.WorkDir, "/") + "/" + p
}

// chunkSize is how much data to send the box in one request.
func (c *Client) chunkSize() int {
	if c.config.Bulky {
		return wire.MaxBulk
	}
	return wire.MaxChunk
}

// A session is the guest that acts for a user, with that user's home directory.
type session struct {
	*channel.Guest
	home string
}

// call sends one request. Its error already says whose fault it is.
func (c *Client) call(ctx context.Context, s session, request *wire.Request) (*wire.Reply, error) {
	callCtx, cancel := contexts.Within(ctx, c.life)
	defer cancel()
	stopWatching := c.host.WatchForFreeze(callCtx, request.Wait)
	defer stopWatching()

	reply, err := s.Call(callCtx, request)
	if spoilt := c.host.CheckMachine(ctx); spoilt != nil {
		return nil, spoilt
	}
	return reply, c.channelError(callCtx, err)
}

// retryIfUndelivered calls first, which sends a guest the first request about something.
// A polled guest that died while idle is noticed only by such a request. So if the request
// surely reached nobody, it is sent again, to a new guest.
func retryIfUndelivered(first func() error) error {
	if err := first(); !errors.Is(err, errUndelivered) {
		return err
	}
	return first()
}

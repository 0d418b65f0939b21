package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"paddock/backend"
	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/channel"
	"paddock/internal/guest/passwd"
	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
	"paddock/internal/util/contexts"
	"paddock/internal/util/termsafe"
)

// sessionFor returns a working guest for the named user, or for the box's own if the name is empty.
func (c *Client) sessionFor(ctx context.Context, name string) (session, error) {
	if name == "" {
		guest, err := c.guest(ctx, nil)
		if err != nil {
			return session{}, err
		}
		return session{guest, guest.User.Home}, nil
	}
	root, user, err := c.lookUp(ctx, name)
	if err != nil {
		return session{}, err
	}
	if !c.config.OneUser {
		guest, err := c.guest(ctx, user)
		return session{guest, user.Home}, err
	}
	own := root.User
	namesGroup := strings.Contains(name, ":")
	if user.UID != own.UID || namesGroup && user.GID != own.GID {
		return session{}, fmt.Errorf("%w: the sandbox runs as user %d, and has no right to become %s",
			fault.ErrUnknownUser, own.UID, termsafe.Line(name))
	}
	return root, nil
}

// lookUp resolves a user's name, and also returns the guest that did so.
// That is root's guest, since a lesser user might make its own guest lie.
func (c *Client) lookUp(ctx context.Context, name string) (session, *passwd.User, error) {
	var root session
	var reply *wire.Reply
	err := retryIfUndelivered(func() (err error) {
		root, err = c.rootSession(ctx)
		if err != nil {
			return err
		}
		reply, err = c.call(ctx, root, &wire.Request{Op: wire.OpLookup, Path: name, Groups: c.spec.Groups})
		return err
	})
	switch {
	case err != nil:
		return session{}, nil, err
	case reply.Errno != "":
		return session{}, nil, fmt.Errorf("%w: %s", fault.ErrUnknownUser, termsafe.Line(reply.Message))
	case !reply.User.Plausible():
		err := fmt.Errorf("%w: the entry of %s in the box's account files is too large", fault.ErrUnknownUser, termsafe.Line(name))
		return session{}, nil, err
	}
	return root, &reply.User, nil
}

// rootSession returns root's guest or, where there can be none, the box's own.
func (c *Client) rootSession(ctx context.Context) (session, error) {
	if c.config.OneUser {
		return c.sessionFor(ctx, "")
	}
	root := c.guests.root()
	guest, err := c.guest(ctx, &root)
	return session{guest, root.Home}, err
}

// guest returns the guest for user (nil for the box's own), starting one if
// there is none yet or the last was lost.
func (c *Client) guest(ctx context.Context, user *passwd.User) (*channel.Guest, error) {
	if c.config.NoGuest {
		reason := fmt.Sprintf("the VM %s has no guest agent, so it takes no commands or files", c.spec.Name)
		return nil, &fault.UnavailableError{Code: fault.CodeNoGuest, Reason: reason}
	}
	ctx, cancel := contexts.Within(ctx, c.life)
	defer cancel()
	if err := c.guests.beginLookup(ctx); err != nil {
		return nil, err
	}
	defer c.guests.endLookup()

	slot, user := c.guests.slot(user)
	if c.life.Err() != nil {
		return nil, context.Cause(c.life)
	}
	if slot == nil {
		return nil, ErrTooManyUsers
	}
	if err := slot.acquire(ctx); err != nil {
		return nil, err
	}
	defer slot.release()
	stopWatching := c.host.WatchForFreeze(ctx, 0)
	defer stopWatching()

	if slot.guest != nil {
		if err := slot.guest.Check(ctx); !errors.Is(err, channel.ErrLost) {
			return slot.guest, c.channelError(ctx, err)
		}
	}
	guest, err := c.startGuest(ctx, slot.key, user)
	if err != nil {
		return nil, err
	}
	if user != nil && guest.User.UID != user.UID {
		guest.Close()
		return nil, fault.Errorf("asked for a guest as user %d, and got user %d", user.UID, guest.User.UID)
	}
	slot.guest = guest
	if user == nil {
		c.guests.setOwnUser(&guest.User)
	}
	return guest, nil
}

// startGuest starts the guest for the slot with this key.
func (c *Client) startGuest(ctx context.Context, key string, user *passwd.User) (*channel.Guest, error) {
	c.tasks.reserve(c.life, key)
	guest, err := channel.Start(ctx, c.runtime(key, user))
	if err == nil {
		c.tasks.started(c.life, key, guest.Tasks, guest.InitTasks)
		return guest, nil
	}
	c.tasks.started(c.life, key, 0, 0)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, backend.ErrObstructed):
		return nil, c.unlessEnding(ctx, ErrObstructed)
	case errors.Is(err, channel.ErrLost):
		return nil, c.unlessEnding(ctx, errNoGuest)
	}
	return nil, c.channelError(ctx, err)
}

// runtime tells package channel how to run the guest program as user.
func (c *Client) runtime(key string, user *passwd.User) channel.Runtime {
	var as *backend.User
	if user != nil {
		as = &backend.User{UID: user.UID, GID: user.GID, Groups: user.Groups}
	}
	if poller, ok := c.box.(optional.Poller); ok {
		return channel.Runtime{
			Outage: c.traits.Outage,
			Exchange: func(ctx context.Context, args []string, input []byte, limit int) ([]byte, error) {
				return poller.Exchange(ctx, as, args, input, limit)
			},
		}
	}
	return channel.Runtime{
		Outage:  c.traits.Outage,
		Starved: c.host.Overloaded,
		Stream: func(ctx context.Context, args ...string) (io.ReadWriteCloser, error) {
			if args[0] == "relay" {
				c.tasks.addRelay(ctx, key)
			}
			return c.box.Guest(ctx, as, args...)
		},
		Answered: func(reply *wire.Reply) { c.tasks.report(c.life, key, reply) },
	}
}

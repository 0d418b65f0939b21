package client

import (
	"context"
	"errors"
	"time"

	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
)

// abandonTimeout bounds the ending of a command whose result nobody will collect.
const abandonTimeout = 20 * time.Second

// abandon ends the processes of a command whose result nobody will collect.
func (e *execution) abandon(ctx context.Context, mark uint32, cause error) {
	unreachable := fault.Is(cause) && ctx.Err() == nil
	if unreachable || e.client.life.Err() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonTimeout)
	defer cancel()
	if !errors.Is(cause, ErrGuestLost) {
		// If the start is still on its way, this uses up its id, and it never runs.
		if reply, err := e.stop(ctx); err == nil {
			e.endSurvivors(ctx, mark, reply)
			return
		}
	}
	// Without the command's guest, daemons cannot be told from the rest.
	e.client.sweep(ctx, mark, new(wire.Reply))
}

func (e *execution) stop(ctx context.Context) (*wire.Reply, error) {
	return e.call(ctx, &wire.Request{Op: wire.OpStop, ID: e.id, Offsets: e.offsets, Wait: 2 * wire.KillGrace})
}

// endSurvivors ends the processes that the command's guest reported as out of its reach.
func (e *execution) endSurvivors(ctx context.Context, mark uint32, stopped *wire.Reply) {
	if len(stopped.PIDs) == 0 {
		return
	}
	e.client.sweep(ctx, mark, stopped)
	// Only now can the command's guest see whether a process that it cannot look into holds the output.
	if again, err := e.stop(ctx); err == nil && len(again.PIDs) > 0 {
		e.client.sweep(ctx, mark, again)
	}
}

// sweep ends what a command's own guest could not: processes that changed user, as
// under sudo, or whose guest is gone. Stopped is that guest's reply, or empty.
func (c *Client) sweep(ctx context.Context, mark uint32, stopped *wire.Reply) {
	// The box's own user may reach what a root without CAP_KILL cannot.
	ownSession := func(ctx context.Context) (session, error) { return c.sessionFor(ctx, "") }
	for _, find := range []func(context.Context) (session, error){c.rootSession, ownSession} {
		var reply *wire.Reply
		err := retryIfUndelivered(func() error {
			s, err := find(ctx)
			if err != nil {
				return err
			}
			reply, err = c.call(ctx, s, &wire.Request{
				Op:         wire.OpSweep,
				Command:    wire.Command{Mark: mark},
				Wait:       5 * wire.KillGrace,
				PIDs:       stopped.PIDs,
				Attachment: stopped.Attachment,
			})
			return err
		})
		if err != nil || len(reply.PIDs) == 0 {
			return
		}
	}
}

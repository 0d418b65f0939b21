package client

import (
	"context"
	"time"

	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
	"paddock/internal/util/retry"
)

const (
	// watchTime is how long the guest may hold a request while a queue stays as it is. It is shorter than the guest's limit for a file.
	watchTime = 10 * time.Second
	// A guest is asked about a queue once in each watchInterval at most, after a burst of watchBurst requests.
	// That bounds the host's work for a box that keeps changing the folder, or for a guest that lies.
	watchInterval = 10 * time.Millisecond
	watchBurst    = 20
)

// CheckWatch returns an error if the box's queues cannot be watched.
func (c *Client) CheckWatch() error {
	if _, polled := c.box.(optional.Poller); polled || c.config.Windows {
		return fault.Invalidf("box %s cannot watch a folder", c.spec.Name)
	}
	return nil
}

// WatchQueue calls report with the queue in the folder at path, as user sees it: at once, and then
// after each change. It goes on until there is an error. What it reports is hostile.
func (c *Client) WatchQueue(ctx context.Context, path, user string, report func(*wire.Queue) error) error {
	s, err := c.sessionFor(ctx, user)
	if err != nil {
		return err
	}
	known := new(wire.Queue)
	var turn time.Time
	for wait := time.Duration(0); ; wait = watchTime {
		reply, err := c.call(ctx, s, &wire.Request{Op: wire.OpWatch, Path: c.Resolve(path), Data: known.Encode(), Wait: wait})
		if err != nil {
			return err
		}
		if err := pathError("watch", path, reply); err != nil {
			return err
		}
		queue, err := wire.DecodeQueue(reply.Output[0])
		if err != nil {
			return s.reject()
		}
		if wait == 0 || !queue.Equal(known) {
			if err := report(queue); err != nil {
				return err
			}
		}
		known = queue

		if earliest := time.Now().Add(-watchBurst * watchInterval); turn.Before(earliest) {
			turn = earliest
		}
		turn = turn.Add(watchInterval)
		if err := retry.Sleep(ctx, time.Until(turn)); err != nil {
			return err
		}
	}
}

package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"paddock/backend"
)

// A Line is a way to reach a gateway.
type Line interface {
	// Exchange sends one request. It is not called again before it returns.
	Exchange(context.Context, Request) (Reply, error)
	// Ended says why the gateway no longer runs, if that is known.
	Ended() error
}

// An Owner is the host's end of a gateway. It is safe for concurrent use.
type Owner struct {
	line   Line
	record func(backend.Event)
	outage time.Duration

	turn  *semaphore.Weighted // held for a request
	turns uint64
	seen  uint64
}

// NewOwner returns an owner that gives up once the gateway has been out of reach for outage.
func NewOwner(line Line, record func(backend.Event), outage time.Duration) *Owner {
	return &Owner{line: line, record: record, outage: outage, turn: semaphore.NewWeighted(1)}
}

// Allow is that of backend.Gateway.
func (o *Owner) Allow(ctx context.Context, rules map[string][]string) error {
	_, err := o.Ask(ctx, Request{Rules: rules})
	return err
}

// Flush is that of backend.Gateway.
func (o *Owner) Flush(ctx context.Context) error { return o.Allow(ctx, nil) }

// Close cuts the sandbox's connections and collects the last events, if that
// takes less than limit. It then calls hangUp, while no request is under way.
func (o *Owner) Close(ctx context.Context, limit time.Duration, hangUp func()) {
	last, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, _ = o.Ask(last, Request{Close: true})
	_ = o.turn.Acquire(context.WithoutCancel(ctx), 1)
	defer o.turn.Release(1)
	hangUp()
}

// Ask repeats a request until it is answered, the gateway ends, or the outage has lasted too long.
func (o *Owner) Ask(ctx context.Context, r Request) (Reply, error) {
	if o.turn.Acquire(ctx, 1) != nil {
		return Reply{}, context.Cause(ctx)
	}
	defer o.turn.Release(1)
	begun := time.Now()
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		if err := o.line.Ended(); err != nil {
			return Reply{}, err
		}
		o.turns++
		r.Turn, r.Seen = o.turns, o.seen
		reply, err := o.line.Exchange(ctx, r)
		if err == nil {
			for _, e := range reply.Events {
				o.record(e)
			}
			if o.seen = reply.Last; reply.Error != "" {
				err = errors.New(reply.Error)
			}
			return reply, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		if time.Since(begun) > o.outage || ctx.Err() != nil {
			return Reply{}, fmt.Errorf("cannot reach the gateway: %w", err)
		}
	}
}

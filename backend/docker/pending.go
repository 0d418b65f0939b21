package docker

import (
	"context"
	"errors"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"paddock/internal/run/state"
)

// An engine goes on creating a thing after its client has died, and can remove it
// only when that is done. So each such call is noted in the owner's folder until
// it is answered, in a file that holds "KIND NAME".
const pendingPrefix = "pending-"

// arrivalTime is how long after the call a sweep waits for its result.
const arrivalTime = 15 * time.Second

func noted[T any](ctx context.Context, c *connection, kind, name string, create func(context.Context) (T, error)) (result T, err error) {
	note := filepath.Join(c.dir, pendingPrefix+state.NewID())
	var unanswered atomic.Bool
	if err = os.WriteFile(note, []byte(kind+" "+name), 0o600); err == nil {
		result, err = create(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			GotConn:              func(httptrace.GotConnInfo) { unanswered.Store(true) },
			GotFirstResponseByte: func() { unanswered.Store(false) },
		}))
	}
	if !unanswered.Load() {
		_ = os.Remove(note)
	}
	return result, err
}

// These three hide the client's own, so that no caller can leave the note out.

func (c *connection) ContainerCreate(ctx context.Context, options client.ContainerCreateOptions) (client.ContainerCreateResult, error) {
	return noted(ctx, c, "container", options.Name, func(ctx context.Context) (client.ContainerCreateResult, error) {
		return c.Client.ContainerCreate(ctx, options)
	})
}

func (c *connection) NetworkCreate(ctx context.Context, name string, options client.NetworkCreateOptions) (client.NetworkCreateResult, error) {
	return noted(ctx, c, "network", name, func(ctx context.Context) (client.NetworkCreateResult, error) {
		return c.Client.NetworkCreate(ctx, name, options)
	})
}

func (c *connection) VolumeCreate(ctx context.Context, options client.VolumeCreateOptions) (client.VolumeCreateResult, error) {
	return noted(ctx, c, "volume", options.Name, func(ctx context.Context) (client.VolumeCreateResult, error) {
		return c.Client.VolumeCreate(ctx, options)
	})
}

// awaitPending waits for the calls that were never answered, and reports
// whether the engine can be taken to be done with them all.
func (c *connection) awaitPending(ctx context.Context) (settled bool, err error) {
	entries, err := os.ReadDir(c.dir)
	if err != nil {
		return false, err
	}
	settled = true
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), pendingPrefix) {
			continue
		}
		note := filepath.Join(c.dir, e.Name())
		info, statErr := e.Info()
		text, err := os.ReadFile(note)
		if err = errors.Join(statErr, err); err != nil {
			return false, err
		}
		// A note is written before its call, so an empty one means no call.
		if kind, name, whole := strings.Cut(string(text), " "); whole && time.Since(info.ModTime()) < callTime {
			err := c.awaitArrival(ctx, kind, name, min(arrivalTime-time.Since(info.ModTime()), arrivalTime))
			if errdefs.IsNotFound(err) {
				settled = false
				continue
			} else if err != nil {
				return false, err
			}
		}
		_ = os.Remove(note)
	}
	return settled, nil
}

func (c *connection) awaitArrival(ctx context.Context, kind, name string, wait time.Duration) (err error) {
	for deadline := time.Now().Add(wait); ; time.Sleep(100 * time.Millisecond) {
		switch kind {
		case "network":
			_, err = c.NetworkInspect(ctx, name, client.NetworkInspectOptions{})
		case "volume":
			_, err = c.VolumeInspect(ctx, name, client.VolumeInspectOptions{})
		default:
			_, err = c.ContainerInspect(ctx, name, client.ContainerInspectOptions{})
		}
		if !errdefs.IsNotFound(err) || time.Now().After(deadline) {
			return err
		}
	}
}

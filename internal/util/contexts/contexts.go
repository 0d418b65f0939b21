// Package contexts derives contexts that the standard library has no function for.
package contexts

import (
	"context"
	"time"
)

// CleanupTimeout bounds work that must happen even though its request was cancelled.
const CleanupTimeout = 2 * time.Minute

// ForCleanup returns a context that outlives ctx, and ends after [CleanupTimeout].
func ForCleanup(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), CleanupTimeout)
}

// Within returns a context that ends when ctx or life does, and with the same cause.
func Within(ctx, life context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if life.Err() != nil {
		cancel(context.Cause(life))
	}
	stop := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Package interrupt lets a caller stop waiting for work that takes no context,
// such as a library's parser or a read from a pipe.
package interrupt

import "context"

// Run returns the result of work, or the context's cause as soon as the context ends.
// The work then finishes in the background, so it must change nothing that the caller still uses.
// A panic in work is raised again in the caller.
func Run[T any](ctx context.Context, work func() (T, error)) (T, error) {
	type outcome struct {
		value    T
		err      error
		panicked any
	}
	done := make(chan outcome, 1)
	go func() {
		var result outcome
		defer func() {
			result.panicked = recover()
			done <- result
		}()
		result.value, result.err = work()
	}()
	select {
	case result := <-done:
		if result.panicked != nil {
			panic(result.panicked)
		}
		return result.value, result.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

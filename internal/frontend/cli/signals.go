package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// handleSignals returns a context that a signal cancels, unless a running
// command is there to take the first one.
func (a *app) handleSignals() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A closed pipe becomes an error, so that sandboxes are still removed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		var command chan<- syscall.Signal
		for {
			select {
			case command = <-a.forward:
			case s := <-signals:
				switch {
				case command != nil && s != syscall.SIGHUP:
					command <- s.(syscall.Signal)
					command = nil
				case ctx.Err() == nil:
					cancel()
				default:
					os.Exit(exitInterrupted) // "paddock cleanup" removes what is left
				}
			}
		}
	}()
	return ctx
}

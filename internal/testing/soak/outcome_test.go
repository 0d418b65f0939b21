//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"paddock"
)

// An outcome is the type of a call's error.
type outcome string

const (
	fine        outcome = "no error"
	injected    outcome = "a fault with the injected cause"
	removed     outcome = "a fault for a removed sandbox"
	ourFault    outcome = "a fault"
	unavailable outcome = "an unavailable box"
	timedOut    outcome = "a command's timeout"
	cancelled   outcome = "a cancelled context"
	expired     outcome = "an expired context"
	unknown     outcome = "an error of no known type"
)

var errMistyped = errors.New("the wrong outcome")

func is[T error](err error) bool {
	_, ok := errors.AsType[T](err)
	return ok
}

func outcomeOf(err error) outcome {
	switch fault := is[*paddock.FaultError](err); {
	case err == nil:
		return fine
	case fault && errors.Is(err, errInjected):
		return injected
	case fault && errors.Is(err, paddock.ErrRemoved):
		return removed
	case fault:
		return ourFault
	case is[*paddock.UnavailableError](err):
		return unavailable
	case is[*paddock.TimeoutError](err):
		return timedOut
	case errors.Is(err, context.Canceled):
		return cancelled
	case errors.Is(err, context.DeadlineExceeded):
		return expired
	}
	return unknown
}

// expect returns nil if err is one of the allowed outcomes. A wrong result never is.
func expect(err error, allowed ...outcome) error {
	if errors.Is(err, errWrong) || errors.Is(err, errTwice) {
		return err
	}
	if got := outcomeOf(err); !slices.Contains(allowed, got) {
		return fmt.Errorf("%w: got %s (%s), want one of %q", errMistyped, got, fmt.Sprint(err), allowed)
	}
	return nil
}

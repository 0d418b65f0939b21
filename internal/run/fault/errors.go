// Package fault defines Paddock's errors, and decides whose fault an error is.
//
// That decision settles whether a sample is scored. It goes by an error's type and
// never by its text, which a box may have written. See [KindOf].
package fault

import (
	"errors"
	"fmt"
	"time"

	"paddock/internal/guest/output"
)

// Package paddock exports and documents these errors.
var (
	ErrInvalid     = errors.New("invalid request")
	ErrForbidden   = errors.New("forbidden by the sandbox's profile")
	ErrUnknownUser = errors.New("unknown user")
	ErrTooLarge    = errors.New("file is larger than the limit")
	ErrNotRegular  = errors.New("not a regular file")
	ErrRemoved     = errors.New("the sandbox has been removed")
)

// Invalidf returns an error that wraps [ErrInvalid]. It does not wrap its arguments.
func Invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// An Error is a fault: a failure of Paddock or of the infrastructure. The sample must not be scored.
type Error struct{ Err error }

func (e *Error) Error() string { return "sandbox fault: " + e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Errorf returns a fault whose cause is formatted as by fmt.Errorf.
func Errorf(format string, args ...any) error {
	return &Error{Err: fmt.Errorf(format, args...)}
}

// A Code says, for programs, why a box is unavailable.
type Code string

// Package paddock exports and documents these codes.
const (
	CodeStopped      Code = "stopped"
	CodeGuestLost    Code = "guest_lost"
	CodeNoGuest      Code = "no_guest"
	CodeTooManyUsers Code = "too_many_users"
	CodeStalled      Code = "stalled"
)

// An UnavailableError says that something inside the box got in the way of a call.
type UnavailableError struct {
	// Reason is fit to show to the agent.
	Reason string
	// Logs is the end of the box's output, made safe to print. It is for the
	// user and never for the agent, so Error leaves it out.
	Logs string
	// Code is the reason, for programs.
	Code Code
}

func (e *UnavailableError) Error() string { return e.Reason }

// Stopped returns the error of a box that has ended from within.
func Stopped(why string) *UnavailableError {
	return &UnavailableError{Code: CodeStopped, Reason: "the sandbox stopped: " + why}
}

// A TimeoutError says that a command outran its own timeout.
type TimeoutError struct {
	After time.Duration
	// Stdout and Stderr hold what the command had printed.
	Stdout, Stderr output.Output
}

func (e *TimeoutError) Error() string { return fmt.Sprintf("the command timed out after %s", e.After) }

// A StartError says that a box did not come up. It wraps nothing, since no agent has
// acted yet and the cause must not pass for an *UnavailableError.
type StartError struct {
	Message string
	// Redacted is Message without anything that the box printed.
	Redacted string
}

func (e *StartError) Error() string { return e.Message }

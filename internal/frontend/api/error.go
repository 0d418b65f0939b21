package api

import (
	"errors"
	"io/fs"
	"net/http"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock"
	"paddock/spec"
)

// The kinds of Error.
const (
	KindInvalid     = "invalid"
	KindForbidden   = "forbidden"
	KindSpec        = "spec"
	KindNotFound    = "not_found"
	KindUnknownUser = "unknown_user"
	KindFile        = "file"
	KindTooLarge    = "too_large"
	KindTimeout     = "timeout"
	KindUnavailable = "unavailable"
	KindFault       = "fault"
)

var statuses = map[string]int{
	KindInvalid: http.StatusBadRequest, KindSpec: http.StatusBadRequest, KindNotFound: http.StatusNotFound,
	KindUnknownUser: http.StatusUnprocessableEntity, KindFile: http.StatusUnprocessableEntity,
	KindTooLarge: http.StatusUnprocessableEntity, KindTimeout: http.StatusUnprocessableEntity,
	KindForbidden: http.StatusForbidden, KindUnavailable: http.StatusConflict, KindFault: http.StatusInternalServerError,
}

// An Error is the body of every response that is not a success.
type Error struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Errno   string `json:"errno,omitempty"`   // for KindFile
	Output  string `json:"output,omitempty"`  // for KindTimeout
	Logs    string `json:"logs,omitempty"`    // for KindUnavailable, or when Stopped
	Stopped bool   `json:"stopped,omitempty"` // for KindFault: the box was stopped from outside
}

func (e *Error) Error() string { return e.Message }

// Status is the HTTP status for e.
func (e *Error) Status() int { return statuses[e.Kind] }

// ErrorOf classifies err. What is not known to be the caller's or the agent's
// business is a fault, so that it cannot be scored.
func ErrorOf(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	e := &Error{Kind: KindFault, Message: err.Error()}
	if _, ok := errors.AsType[*paddock.FaultError](err); ok {
		if stopped, ok := errors.AsType[*paddock.UnavailableError](err); ok {
			e.Stopped, e.Logs = true, stopped.Logs
		}
		return e
	}
	// Not errors.As: only a box's own file errors come unwrapped.
	file, _ := err.(*fs.PathError) //nolint:errorlint // see above
	if _, ok := errors.AsType[*spec.Error](err); ok {
		e.Kind = KindSpec
	} else if dead, ok := errors.AsType[*paddock.UnavailableError](err); ok {
		e.Kind, e.Logs = KindUnavailable, dead.Logs
	} else if late, ok := errors.AsType[*paddock.TimeoutError](err); ok {
		e.Kind, e.Output = KindTimeout, late.Stdout.Text()+late.Stderr.Text()
	}
	switch {
	case errors.Is(err, paddock.ErrInvalid):
		e.Kind = KindInvalid
	case errors.Is(err, paddock.ErrForbidden):
		e.Kind = KindForbidden
	case errors.Is(err, paddock.ErrUnknownUser):
		e.Kind = KindUnknownUser
	case errors.Is(err, paddock.ErrTooLarge):
		e.Kind = KindTooLarge
	case file != nil:
		e.Kind, e.Errno = KindFile, "EINVAL"
		if errno, ok := errors.AsType[syscall.Errno](file.Err); ok {
			e.Errno = unix.ErrnoName(errno)
		}
	}
	return e
}

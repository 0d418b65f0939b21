package api

import (
	"errors"
	"net/http"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock"
	"paddock/internal/run/fault"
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
	KindInvalid:     http.StatusBadRequest,
	KindForbidden:   http.StatusForbidden,
	KindSpec:        http.StatusBadRequest,
	KindNotFound:    http.StatusNotFound,
	KindUnknownUser: http.StatusUnprocessableEntity,
	KindFile:        http.StatusUnprocessableEntity,
	KindTooLarge:    http.StatusUnprocessableEntity,
	KindTimeout:     http.StatusUnprocessableEntity,
	KindUnavailable: http.StatusConflict,
	KindFault:       http.StatusInternalServerError,
}

// An Error is the body of every response that is not a success.
type Error struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Errno   string `json:"errno,omitempty"`   // for KindFile
	Output  string `json:"output,omitempty"`  // for KindTimeout
	Logs    string `json:"logs,omitempty"`    // for KindUnavailable, or when Stopped
	Stopped bool   `json:"stopped,omitempty"` // for KindFault: the box was stopped from outside
	// Code says, for KindUnavailable, what got in the way.
	Code paddock.UnavailableCode `json:"code,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Status is the HTTP status for e.
func (e *Error) Status() int { return statuses[e.Kind] }

// ErrorOf returns err as the API sends it. An error that is not known to be the caller's
// or the agent's is sent as a fault, so that it cannot be scored.
func ErrorOf(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	e := &Error{Kind: string(fault.KindOf(err)), Message: err.Error()}
	switch e.Kind {
	case string(fault.KindUnknown):
		e.Kind = KindFault
	case KindFault:
		if stopped, ok := errors.AsType[*paddock.UnavailableError](err); ok {
			e.Stopped = true
			e.Logs = stopped.Logs
		}
	case KindUnavailable:
		if unavailable, ok := errors.AsType[*paddock.UnavailableError](err); ok {
			e.Code = unavailable.Code
			e.Logs = unavailable.Logs
		}
	case KindTimeout:
		if timeout, ok := errors.AsType[*paddock.TimeoutError](err); ok {
			e.Output = timeout.Stdout.Text() + timeout.Stderr.Text()
		}
	case KindFile:
		e.Errno = "EINVAL"
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			e.Errno = unix.ErrnoName(errno)
		}
	}
	return e
}

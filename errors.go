package paddock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"paddock/internal/guest/wire"
	"paddock/internal/util/termsafe"
)

var (
	// ErrInvalid marks a request that can never work as it is written.
	ErrInvalid = errors.New("invalid request")
	// ErrForbidden marks a command that the tooling level does not permit. It did not run.
	ErrForbidden = errors.New("forbidden by the sandbox's profile")
	// ErrUnknownUser is returned by file operations for a user that the box lacks, or cannot become.
	ErrUnknownUser = errors.New("unknown user")
	// ErrTooLarge is returned, in a *fs.PathError, for a file beyond the limit.
	ErrTooLarge = errors.New("file is larger than the limit")
	// ErrNotRegular is returned, in a *fs.PathError, for a pipe, socket or device.
	ErrNotRegular = errors.New("not a regular file")
	// ErrRemoved is the cause, in a *FaultError, when the sandbox has been removed.
	ErrRemoved = errors.New("the sandbox has been removed")
)

// An UnavailableError says that something inside the box got in the way: the
// box ended, or the guest was killed while it had work. That is the agent's
// business, and the message is fit to show to it.
type UnavailableError struct {
	Reason string
	// Logs is the end of the box's output, made safe to print. It is for the
	// user and never for the agent, so Error leaves it out.
	Logs string
}

func (e *UnavailableError) Error() string { return e.Reason }

// A FaultError is a failure of Paddock or of the infrastructure. The sample
// must not be scored, and may be tried again. Check for it first: for a box that
// was stopped from outside it wraps an *UnavailableError.
type FaultError struct{ Err error }

func (e *FaultError) Error() string { return "sandbox fault: " + e.Err.Error() }
func (e *FaultError) Unwrap() error { return e.Err }

// A TimeoutError says that a command outran its own Timeout, and was ended
// together with everything that it started, other than daemons.
type TimeoutError struct {
	After time.Duration
	// Stdout and Stderr hold what the command had printed.
	Stdout, Stderr Output
}

func (e *TimeoutError) Error() string { return fmt.Sprintf("the command timed out after %s", e.After) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// The guest sends names, since the host's numbers may not be Linux's.
var refusals = map[string]error{
	"EACCES": syscall.EACCES, "EPERM": syscall.EPERM, "ENOENT": syscall.ENOENT, "EISDIR": syscall.EISDIR,
	"ENOTDIR": syscall.ENOTDIR, "EEXIST": syscall.EEXIST, "EROFS": syscall.EROFS, "ENOSPC": syscall.ENOSPC,
	"EDQUOT": syscall.EDQUOT, "EFBIG": syscall.EFBIG, "ELOOP": syscall.ELOOP, "ENAMETOOLONG": syscall.ENAMETOOLONG,
	"ETXTBSY": syscall.ETXTBSY, "EINVAL": syscall.EINVAL, "ETIMEDOUT": syscall.ETIMEDOUT,
	wire.ErrTooLarge: ErrTooLarge, wire.ErrIrregular: ErrNotRegular,
}

// refused returns the error in a reply about path, if it has one.
func refused(op, path string, reply *wire.Reply) error {
	if reply.Errno == "" {
		return nil
	}
	err := refusals[reply.Errno]
	if err == nil {
		err = fmt.Errorf("%w (%s)", syscall.EIO, termsafe.Line(reply.Message))
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// cleanupTime bounds work that must happen even though its request was cancelled.
const cleanupTime = 2 * time.Minute

func detached(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
}

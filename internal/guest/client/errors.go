package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"paddock/internal/guest/channel"
	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
	"paddock/internal/util/retry"
	"paddock/internal/util/termsafe"
)

// These errors come from a box that still runs. Each is the agent's business.
var (
	// ErrGuestLost says that the guest died, or was given up, while it had work.
	ErrGuestLost error = &fault.UnavailableError{
		Code: fault.CodeGuestLost,
		Reason: "Paddock's helper process in the sandbox was ended, so the outcome of this call is unknown; " +
			"it was not repeated, and the next call will work",
	}
	// errUndelivered is ErrGuestLost for a request that reached no guest.
	errUndelivered = fmt.Errorf("%w", ErrGuestLost)

	// ErrTooManyUsers says that the box has as many guests as it may.
	ErrTooManyUsers error = &fault.UnavailableError{
		Code:   fault.CodeTooManyUsers,
		Reason: fmt.Sprintf("the sandbox cannot act as more than %d different users", maxGuests),
	}

	errNoGuest error = &fault.UnavailableError{
		Code:   fault.CodeNoGuest,
		Reason: "the sandbox cannot start commands: something in it keeps Paddock's helper process from running",
	}
	// ErrObstructed says that the box's files, and not its processes, keep a guest from starting.
	ErrObstructed = fmt.Errorf("%w", errNoGuest)

	errStalled error = &fault.UnavailableError{
		Code:   fault.CodeStalled,
		Reason: "the copy was given up: the sandbox has all but stopped taking or sending data",
	}
)

// channelError translates an error of package channel. Only the loss of a guest is the agent's business.
func (c *Client) channelError(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, channel.ErrAbsent):
		return errUndelivered
	case errors.Is(err, channel.ErrLost):
		return c.unlessEnding(ctx, ErrGuestLost)
	}
	return &fault.Error{Err: err}
}

// defaultExitDelay stands in for a backend.Traits.ExitDelay of zero.
const defaultExitDelay = 250 * time.Millisecond

// unlessEnding returns err, or the cause of the box's end if that is imminent.
// The news of a box's end may trail the loss of its guest.
func (c *Client) unlessEnding(ctx context.Context, err error) error {
	if ended := retry.Sleep(ctx, cmp.Or(c.traits.ExitDelay, defaultExitDelay)); ended != nil {
		return ended
	}
	return err
}

// reject gives up on a guest whose reply makes no sense.
func (s session) reject() error {
	s.Close()
	return ErrGuestLost
}

// errnos has the errors that a guest may name. It sends names, since the host's numbers may not be Linux's.
var errnos = map[string]error{
	"EACCES":            syscall.EACCES,
	"EDQUOT":            syscall.EDQUOT,
	"EEXIST":            syscall.EEXIST,
	"EFBIG":             syscall.EFBIG,
	"EINVAL":            syscall.EINVAL,
	"EISDIR":            syscall.EISDIR,
	"ELOOP":             syscall.ELOOP,
	"ENAMETOOLONG":      syscall.ENAMETOOLONG,
	"ENOENT":            syscall.ENOENT,
	"ENOSPC":            syscall.ENOSPC,
	"ENOTDIR":           syscall.ENOTDIR,
	"EPERM":             syscall.EPERM,
	"EROFS":             syscall.EROFS,
	"ETIMEDOUT":         syscall.ETIMEDOUT,
	"ETXTBSY":           syscall.ETXTBSY,
	wire.ErrnoIrregular: fault.ErrNotRegular,
	wire.ErrnoTooLarge:  fault.ErrTooLarge,
}

// pathError returns the error in a reply about path, if it has one.
func pathError(op, path string, reply *wire.Reply) error {
	if reply.Errno == "" {
		return nil
	}
	err := errnos[reply.Errno]
	if err == nil {
		err = fmt.Errorf("%w (%s)", syscall.EIO, termsafe.Line(reply.Message))
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

package paddock

import "paddock/internal/run/fault"

var (
	// ErrInvalid marks a request that can never work as it is written.
	ErrInvalid = fault.ErrInvalid
	// ErrForbidden marks a command that the tooling level does not permit. It did not run.
	ErrForbidden = fault.ErrForbidden
	// ErrUnknownUser is returned by file operations for a user that the box lacks, or cannot become.
	ErrUnknownUser = fault.ErrUnknownUser
	// ErrTooLarge is returned, in a *fs.PathError, for a file beyond the limit.
	ErrTooLarge = fault.ErrTooLarge
	// ErrNotRegular is returned, in a *fs.PathError, for a pipe, socket or device.
	ErrNotRegular = fault.ErrNotRegular
	// ErrRemoved is the cause, in a *FaultError, when the sandbox has been removed.
	ErrRemoved = fault.ErrRemoved
)

// An UnavailableError says that something inside the box got in the way: the
// box ended, or the guest was killed while it had work. That is the agent's
// business, and the message is fit to show to it. Its fields are:
//
//	Reason string          // the message
//	Code   UnavailableCode // the reason, for programs
//	Logs   string          // the end of the box's output, made safe to print
//
// Logs is for the user and never for the agent, so the message leaves it out.
type UnavailableError = fault.UnavailableError

// An UnavailableCode is a string that says why a box is unavailable.
type UnavailableCode = fault.Code

const (
	// CodeStopped says that the box has ended.
	CodeStopped UnavailableCode = fault.CodeStopped
	// CodeGuestLost says that the guest was ended during the call, whose outcome is unknown. The next call starts another guest.
	CodeGuestLost UnavailableCode = fault.CodeGuestLost
	// CodeNoGuest says that the box runs, but that no guest can be started in it.
	CodeNoGuest UnavailableCode = fault.CodeNoGuest
	// CodeTooManyUsers says that the box has been asked to act as too many different users.
	CodeTooManyUsers UnavailableCode = fault.CodeTooManyUsers
	// CodeStalled says that a copy was given up, since the box had all but stopped moving data.
	CodeStalled UnavailableCode = fault.CodeStalled
)

// A FaultError is a failure of Paddock or of the infrastructure. The sample
// must not be scored, and may be tried again. Check for it first: for a box that
// was stopped from outside it wraps an *UnavailableError. Its field is:
//
//	Err error // the cause, which Unwrap returns
type FaultError = fault.Error

// A TimeoutError says that a command outran its own Timeout, and was ended
// together with everything that it started, other than daemons. Its fields are:
//
//	After          time.Duration // the timeout
//	Stdout, Stderr Output        // what the command had printed
type TimeoutError = fault.TimeoutError

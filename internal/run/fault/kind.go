package fault

import (
	"context"
	"errors"
	"io/fs"

	"paddock/spec"
)

// A Kind says whose fault an error is, and what the caller should do about it.
type Kind string

const (
	// KindUnknown is the kind of nil, and of any error that Paddock did not classify, such as
	// a context's. A front end must treat such an error as a fault, so that it is not scored.
	KindUnknown Kind = ""

	// KindFault is a failure of Paddock or of the infrastructure.
	KindFault Kind = "fault"

	// KindInvalid is the caller's mistake in a request.
	KindInvalid Kind = "invalid"
	// KindSpec is the caller's mistake in a spec.
	KindSpec Kind = "spec"

	// KindForbidden is a command that the tooling level does not permit.
	KindForbidden Kind = "forbidden"
	// KindUnknownUser is a user that the box lacks, or cannot become.
	KindUnknownUser Kind = "unknown_user"
	// KindTooLarge is a file beyond the limit of a read.
	KindTooLarge Kind = "too_large"
	// KindFile is any other refusal of a file or a program by the box.
	KindFile Kind = "file"
	// KindTimeout is a command that outran its timeout.
	KindTimeout Kind = "timeout"
	// KindUnavailable is a box that has ended from within, or that is in the way of its guest.
	KindUnavailable Kind = "unavailable"
)

// KindOf classifies err. A fault anywhere in the chain outranks everything else.
func KindOf(err error) Kind {
	// Only a box's own file errors come unwrapped. A wrapped one is about a file of the host's.
	_, fromBox := err.(*fs.PathError) //nolint:errorlint // see above
	switch {
	case err == nil:
		return KindUnknown
	case has[*Error](err):
		return KindFault
	case errors.Is(err, ErrInvalid):
		return KindInvalid
	case errors.Is(err, ErrForbidden):
		return KindForbidden
	case errors.Is(err, ErrUnknownUser):
		return KindUnknownUser
	case errors.Is(err, ErrTooLarge):
		return KindTooLarge
	case fromBox:
		return KindFile
	case has[*spec.Error](err):
		return KindSpec
	case has[*UnavailableError](err):
		return KindUnavailable
	case has[*TimeoutError](err):
		return KindTimeout
	}
	return KindUnknown
}

func has[T error](err error) bool {
	_, found := errors.AsType[T](err)
	return found
}

// Is reports whether err is a fault.
func Is(err error) bool { return KindOf(err) == KindFault }

// IsFailure reports whether err is a fault other than the removal of a sandbox by its owner.
func IsFailure(err error) bool { return Is(err) && !errors.Is(err, ErrRemoved) }

// IsUnavailable reports whether err was caused from inside a box.
func IsUnavailable(err error) bool { return KindOf(err) == KindUnavailable }

// IsSpec reports whether a spec is refused somewhere in err's chain, even below a fault. Trying again would not help then.
func IsSpec(err error) bool { return has[*spec.Error](err) }

// Wrap is for the error of a step that the agent cannot make fail, such as a start. It makes
// a fault of err, unless ctx has ended or the spec is to blame.
func Wrap(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case Is(err), IsSpec(err):
		return err
	}
	return &Error{Err: err}
}

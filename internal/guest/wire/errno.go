package wire

// Reply.Errno holds the name of one of Linux's errors, on Windows too. Both ends decide by that code,
// and never by Reply.Message. These are the names that the protocol gives a meaning of its own.
const (
	// ErrnoNotFound is a missing file or program.
	ErrnoNotFound = "ENOENT"
	// ErrnoDenied is a file or program that the guest's user has no right to.
	ErrnoDenied = "EACCES"
	// ErrnoTooManyFiles means that the guest has no descriptors for another command, until one has ended.
	ErrnoTooManyFiles = "EMFILE"
	// ErrnoIO stands for any error that has no code of its own.
	ErrnoIO = "EIO"
)

// These codes in Reply.Errno are not the kernel's.
const (
	// ErrnoNoUser is a user or group that the box does not have.
	ErrnoNoUser = "NOUSER"
	// ErrnoTooLarge is a file larger than the request's Size.
	ErrnoTooLarge = "TOOLARGE"
	// ErrnoIrregular is a device, pipe or socket where a regular file is needed.
	ErrnoIrregular = "IRREGULAR"
	// ErrnoUnknownID is an id that has been released, or that names nothing of the right kind.
	ErrnoUnknownID = "UNKNOWNID"
)

// A Refusal is an error in the guest that has no number in the kernel. It becomes a reply's Errno and Message.
type Refusal struct{ Errno, Message string }

func (r *Refusal) Error() string { return r.Message }

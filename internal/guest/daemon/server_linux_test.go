package daemon

import (
	"io"
	"os"
	"syscall"
	"testing"

	"paddock/internal/guest/wire"
)

// The host takes a reply without a code for a success.
func TestEveryErrorHasACode(t *testing.T) {
	const enotsupp = syscall.Errno(524) // private to the kernel, but NFS and some drivers let it out
	for _, c := range []struct {
		err  error
		want string
	}{
		{&os.PathError{Op: "open", Path: "EACCES", Err: syscall.ENOENT}, wire.ErrnoNotFound},
		{errTooLarge, wire.ErrnoTooLarge},
		{io.ErrShortWrite, wire.ErrnoIO},
		{&os.PathError{Op: "write", Path: "file", Err: enotsupp}, wire.ErrnoIO},
	} {
		if got := errorReply(c.err).Errno; got != c.want {
			t.Errorf("%v has the code %q, want %q", c.err, got, c.want)
		}
	}
}

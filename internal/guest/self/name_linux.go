package self

import (
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Name is all that "ps" shows of this program. It contains no word that people
// use for their own programs, so that "pkill -f serve" does not end the guest.
const Name = "pdck"

// The kernel names a process after its first thread, and only init functions are sure to run on that thread.
func init() {
	name := []byte(Name + "\x00")
	_ = unix.Prctl(unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0, 0, 0)
}

// hideArguments replaces the command line that other processes see with Name.
// The strings in os.Args point into that memory, so os.Args gets copies first.
func hideArguments() {
	for i, arg := range os.Args {
		os.Args[i] = strings.Clone(arg)
		shown := unsafe.Slice(unsafe.StringData(arg), len(arg))
		clear(shown)
		if i == 0 {
			copy(shown, Name)
		}
	}
}

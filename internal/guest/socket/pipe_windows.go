package socket

import (
	"crypto/rand"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"

	"paddock/internal/guest/users"
)

const pipeBufferSize = 64 << 10

func pipePath(name string) *uint16 {
	path, _ := windows.UTF16PtrFromString(`\\.\pipe\paddock-` + name)
	return path
}

// ownerOnly returns security attributes that give access only to the guest's own user.
var ownerOnly = sync.OnceValues(func() (*windows.SecurityAttributes, error) {
	sid, err := users.CurrentSID()
	if err != nil {
		return nil, err
	}
	descriptor, err := windows.SecurityDescriptorFromString("D:P(A;;GA;;;" + sid.String() + ")")
	if err != nil {
		return nil, err
	}
	return &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}, nil
})

// createPipe makes an instance of a named pipe, which one client can open.
// The returned end is overlapped, so that waiting for it takes no thread and obeys deadlines.
func createPipe(name string, flags, instances uint32) (windows.Handle, error) {
	security, err := ownerOnly()
	if err != nil {
		return 0, err
	}
	return windows.CreateNamedPipe(pipePath(name), flags|windows.PIPE_ACCESS_DUPLEX|windows.FILE_FLAG_OVERLAPPED,
		windows.PIPE_TYPE_BYTE|windows.PIPE_REJECT_REMOTE_CLIENTS, instances, pipeBufferSize, pipeBufferSize, 0, security)
}

// openPipe opens the client's end of a named pipe, without letting the pipe's maker impersonate this user.
func openPipe(name string, access, flags uint32) (windows.Handle, error) {
	flags |= windows.SECURITY_SQOS_PRESENT | windows.SECURITY_ANONYMOUS
	return windows.CreateFile(pipePath(name), access, 0, nil, windows.OPEN_EXISTING, flags, 0)
}

// StdioPipes holds both ends of the pipes for a new process's standard input, output and error.
type StdioPipes struct {
	// Child has the new process's ends. They are blocking, as programs expect.
	Child [3]uintptr
	// Parent has this process's ends.
	Parent [3]*os.File
}

// Open makes the pipes. After a failure, the ends that were made still have to be closed.
func (p *StdioPipes) Open() error {
	for i := range 3 {
		name := rand.Text()
		parent, err := createPipe(name, windows.FILE_FLAG_FIRST_PIPE_INSTANCE, 1)
		if err != nil {
			return err
		}
		access := uint32(windows.GENERIC_WRITE | windows.FILE_READ_ATTRIBUTES)
		if i == 0 {
			access = windows.GENERIC_READ | windows.FILE_WRITE_ATTRIBUTES
		}
		child, err := openPipe(name, access, 0)
		p.Parent[i] = os.NewFile(uintptr(parent), "")
		if err != nil {
			return err
		}
		p.Child[i] = uintptr(child)
	}
	return nil
}

// CloseChild closes this process's copies of the child's ends.
func (p *StdioPipes) CloseChild() {
	for _, handle := range p.Child {
		if handle != 0 {
			_ = windows.CloseHandle(windows.Handle(handle))
		}
	}
}

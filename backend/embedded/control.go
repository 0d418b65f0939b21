//go:build linux

package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"paddock/internal/util/termsafe"
)

// The types here mirror those in third_party/gvisor/_overlay/runsc/boot, which is another module.

// boxAnnotation holds a box's boxSettings, as JSON.
const boxAnnotation = "dev.paddock.box"

// boxSettings are the settings of a box that the OCI's format has no field for.
type boxSettings struct {
	Memory        int64
	CPUs          float64
	Tasks         int64
	SharedKernel  bool
	Network       string
	Unconfined    bool
	PtraceScope   int32
	NoCopy        []string
	SharedFolders []string
}

// A boxRequest is the argument of every call. Each method reads the fields that it needs.
type boxRequest struct {
	Box       string
	Process   *oci.Process
	Links     []boxLink
	ReadOnly  []string
	Tasks     int64
	KnownGaps int

	files []*os.File // passed as descriptors
}

// A boxLink describes a network interface. Gateway is set on the one that has the default route.
type boxLink struct {
	MAC     net.HardwareAddr
	MTU     int
	Address netip.Prefix
	Gateway netip.Addr
}

// A boxState is the result of Watch.
type boxState struct {
	Gaps        []string
	Exited      bool
	Code        int
	OutOfMemory bool
}

// A startResult is the result of Start.
type startResult struct {
	// Full says that nothing was started, because the box has no room for another process.
	Full bool
}

// A boxUsage is the result of Measure.
type boxUsage struct {
	Memory, Disk, Tasks    int64
	MemoryLimit, TaskLimit int64
	CPULimit               float64
}

// maxAnswer bounds what is read from a kernel, which an agent may have taken over.
const maxAnswer = 64 << 10

// call makes one call on the control socket of the box's kernel. The result may be nil.
func (b *box) call(ctx context.Context, method string, request boxRequest, result any) error {
	request.Box = b.id
	conn, err := b.kernel.dial(ctx)
	if err != nil {
		return fmt.Errorf("reaching gVisor: %w", err)
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()

	message, err := json.Marshal(map[string]any{"method": "Paddock." + method, "arg": request})
	if err != nil {
		return err
	}
	if err := sendWithFiles(conn, message, request.files); err != nil {
		return fmt.Errorf("reaching gVisor: %w", err)
	}
	answer := struct {
		Success bool
		Err     string
		Result  any
	}{Result: result}
	err = json.NewDecoder(io.LimitReader(conn, maxAnswer)).Decode(&answer)
	switch {
	case err != nil:
		return fmt.Errorf("gVisor did not answer: %w", err)
	case !answer.Success:
		return errors.New("gVisor: " + termsafe.Line(answer.Err))
	}
	return nil
}

func (k *kernel) dial(ctx context.Context) (*net.UnixConn, error) {
	dir, err := os.Open(k.dir)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// The directory is named by its descriptor, since a socket's path must fit in 108 bytes.
	path := fmt.Sprintf("/proc/self/fd/%d/runsc-%s.sock", dir.Fd(), k.id)
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

func sendWithFiles(conn *net.UnixConn, message []byte, files []*os.File) error {
	var fds []int
	for _, f := range files {
		fds = append(fds, int(f.Fd()))
	}
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	n, _, err := conn.WriteMsgUnix(message, rights, nil)
	if err == nil && n < len(message) {
		_, err = conn.Write(message[n:])
	}
	return err
}

// socketPair returns both ends of a connection of the given kind. Our end is non-blocking, so waiting on it takes no thread.
func socketPair(kind int) (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	const buffer = 2 << 20
	for _, fd := range pair {
		// Only root may exceed the machine's limit on socket buffers.
		if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, buffer) != nil {
			_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, buffer)
		}
	}
	_ = unix.SetNonblock(pair[0], true)
	return os.NewFile(uintptr(pair[0]), "guest"), os.NewFile(uintptr(pair[1]), "host"), nil
}

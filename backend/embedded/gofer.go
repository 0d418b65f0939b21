//go:build linux

package embedded

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// The gofer is the process through which gVisor reads the host's folders. With
// an EROFS root, gVisor carries on without it and those files just fail. That
// would pass for a command's own result, so the box watches its gofer.

var errNoGofer = errors.New("gVisor's file server was ended from outside")

// watchGofer is called once the box has booted.
func (b *box) watchGofer() error {
	var saved struct {
		PID int `json:"goferPid"`
	}
	data, err := os.ReadFile(filepath.Join(b.dir, fmt.Sprintf("%s_sandbox:%[1]s.state", b.id)))
	if err == nil {
		err = json.Unmarshal(data, &saved)
	}
	if err != nil {
		return fmt.Errorf("finding gVisor's file server: %w", err)
	}
	fd, err := unix.PidfdOpen(saved.PID, 0)
	if err != nil {
		return fmt.Errorf("watching gVisor's file server, which needs Linux 5.3: %w", err)
	}
	_ = unix.SetNonblock(fd, true)
	gofer := os.NewFile(uintptr(fd), "gofer")
	exit, err := gofer.SyscallConn()
	if err == nil {
		b.goferMemory, err = os.Open(fmt.Sprintf("/proc/%d/statm", saved.PID))
	}
	if err != nil {
		gofer.Close()
		return fmt.Errorf("watching gVisor's file server: %w", err)
	}
	b.watching.Go(func() {
		defer gofer.Close()
		defer b.goferMemory.Close()
		_ = exit.Read(exited)
		// It also exits when the box does, a moment before runsc says how.
		select {
		case <-b.ended:
		case <-time.After(3 * time.Second):
			b.lostGofer.Store(true)
			b.kill()
		}
	})
	return nil
}

func exited(pidfd uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return n > 0
}

// checkGofer goes by the gofer's size. A dying process gives up its memory, then its
// sockets, and only then signals its pidfd, by when files may have failed already.
func (b *box) checkGofer() error {
	var size [1]byte
	if _, err := b.goferMemory.ReadAt(size[:], 0); err != nil || size[0] == '0' {
		return errNoGofer
	}
	return nil
}

// A guardedStream delivers nothing that the guest said after the gofer had gone.
type guardedStream struct {
	io.ReadWriteCloser
	box *box
}

func (s guardedStream) Read(p []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(p)
	if gone := s.box.checkGofer(); gone != nil {
		return 0, gone
	}
	return n, err
}

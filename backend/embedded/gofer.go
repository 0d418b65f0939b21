//go:build linux

package embedded

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// The gofer is the process through which gVisor reads the host's directories. With an
// EROFS root, gVisor carries on if the gofer dies, and access to those files just fails.
// That would look like a command's own result, so each box watches its gofer.

var errNoGofer = errors.New("gVisor's file server was ended from outside")

// A hostProcess is one of gVisor's processes on the host. Its files in /proc are kept
// open, so that a later process with the same id cannot be mistaken for it.
type hostProcess struct{ statm, stat *os.File }

func openHostProcess(pid int) (*hostProcess, error) {
	statm, err := os.Open(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return nil, err
	}
	stat, err := os.Open(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return nil, errors.Join(err, statm.Close())
	}
	return &hostProcess{statm, stat}, nil
}

func (p *hostProcess) close() {
	if p != nil {
		p.statm.Close()
		p.stat.Close()
	}
}

// alive reports whether the process still has memory. A dying process gives up its memory, then
// its sockets, and only then signals its pidfd, by when access to files may have failed already.
func (p *hostProcess) alive() bool {
	var size [1]byte
	_, err := p.statm.ReadAt(size[:], 0)
	return err == nil && size[0] != '0'
}

// stopped reports whether a signal such as SIGSTOP holds the process still.
func (p *hostProcess) stopped() bool {
	var buf [128]byte
	n, _ := p.stat.ReadAt(buf[:], 0)
	afterName := buf[bytes.LastIndexByte(buf[:n], ')')+1 : n]
	return bytes.HasPrefix(afterName, []byte(" T"))
}

// watchHostProcesses is called once the box has booted.
func (b *box) watchHostProcesses() error {
	goferPID, err := b.openHostProcesses()
	if err != nil {
		return fmt.Errorf("finding gVisor's processes: %w", err)
	}
	return b.watchGofer(goferPID)
}

// openHostProcesses finds the box's gofer, and its kernel's sentry, in the state that runsc has saved.
func (b *box) openHostProcesses() (goferPID int, err error) {
	k := b.kernel
	data, err := os.ReadFile(filepath.Join(k.dir, fmt.Sprintf("%s_sandbox:%s.state", b.id, k.id)))
	if err != nil {
		return 0, err
	}
	var saved struct {
		GoferPID int `json:"goferPid"`
		Sandbox  struct{ PID int }
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return 0, err
	}
	if b.bootsKernel() {
		if k.sentry, err = openHostProcess(saved.Sandbox.PID); err != nil {
			return 0, err
		}
	}
	b.gofer, err = openHostProcess(saved.GoferPID)
	return saved.GoferPID, err
}

// watchGofer ends the kernel if the gofer exits before it.
func (b *box) watchGofer(pid int) error {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return fmt.Errorf("watching gVisor's file server, which needs Linux 5.3: %w", err)
	}
	_ = unix.SetNonblock(fd, true)
	gofer := os.NewFile(uintptr(fd), "gofer")
	pidfd, err := gofer.SyscallConn()
	if err != nil {
		gofer.Close()
		return fmt.Errorf("watching gVisor's file server: %w", err)
	}
	b.watching.Go(func() {
		defer gofer.Close()
		_ = pidfd.Read(exited)
		// The gofer also exits when the kernel does, a moment before runsc.
		select {
		case <-b.kernel.ended:
		case <-time.After(3 * time.Second):
			b.lostGofer.Store(true)
			b.kernel.kill()
		}
	})
	return nil
}

func exited(pidfd uintptr) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return n > 0
}

func (b *box) checkGofer() error {
	if !b.gofer.alive() {
		return errNoGofer
	}
	return nil
}

// A guardedStream delivers nothing that the guest wrote after the gofer had gone.
type guardedStream struct {
	io.ReadWriteCloser
	box *box
}

func (s guardedStream) Read(p []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(p)
	if goferErr := s.box.checkGofer(); goferErr != nil {
		return 0, goferErr
	}
	return n, err
}

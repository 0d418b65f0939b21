package daemon

import (
	"bytes"
	"os"
	"sync"
	"syscall"

	"paddock/internal/guest/shortcut"
	"paddock/internal/guest/wire"
	"paddock/internal/util/ringbuf"
)

// internalCommands are the subcommands that run inside the guest, so that they cost no process.
var internalCommands = map[string]func(*shortcut.Call) (exitCode int){
	wire.ShortcutVerify:  shortcut.Verify,
	wire.ShortcutFolder:  shortcut.Folder,
	wire.ShortcutForward: shortcut.Forward,
}

// startInternalLocked starts the command if it is one of internalCommands, and reports whether it is.
func (c *command) startInternalLocked(r *wire.Request) bool {
	spec := &r.Command
	run := internalCommands[spec.Args[0]]
	if !spec.Self || run == nil {
		return false
	}
	stop := make(chan struct{})
	c.child = internalTask{stop: sync.OnceFunc(func() { close(stop) })}
	call := &shortcut.Call{
		Args:   spec.Args[1:],
		Env:    spec.Env,
		Input:  r.Data,
		Stdout: outputWriter{c, c.output[0]},
		Stderr: outputWriter{c, c.output[1]},
		Stop:   stop,
	}
	go func() {
		code := wire.ExitDeclined
		if checkWorkDir(spec.Dir) == nil {
			code = run(call)
		}
		c.exited(code)
	}()
	return true
}

// An internalTask is a command that has no process.
type internalTask struct{ stop func() }

func (internalTask) signal(syscall.Signal) {}

func (internalTask) release() {}

func (t internalTask) terminate([]*os.File) ([]uint32, wire.Attachment) {
	t.stop()
	return nil, wire.Attachment{}
}

// An outputWriter adds to one of a command's output streams.
type outputWriter struct {
	command *command
	out     *ringbuf.Buffer
}

func (w outputWriter) Write(p []byte) (int, error) {
	buf := smallBuffers.Get().(*smallBuffer)
	defer smallBuffers.Put(buf)
	_ = w.command.collect(bytes.NewReader(p), w.out, buf[:])
	return len(p), nil
}

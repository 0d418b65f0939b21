package daemon

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"paddock/internal/guest/process"
	"paddock/internal/guest/socket"
	"paddock/internal/guest/wire"
)

// A child is a command's first process, and stands for all that it starts.
type child struct {
	pid  int
	mark uint32
}

// signal sends a signal to the command's first process group.
func (c child) signal(s unix.Signal) { _ = unix.Kill(-c.pid, s) }

// release does nothing, since on Linux the guest holds nothing that keeps a command's processes alive.
func (child) release() {}

// terminate ends the command's processes, other than its daemons. The outputs are the guest's
// ends of the command's output. It returns the processes that it could not end.
func (c child) terminate(outputs []*os.File) ([]uint32, wire.Attachment) {
	t := termination{mark: c.mark, members: map[int]bool{}, outputs: outputs}
	t.attachment.Session = uint32(c.pid)
	for i, f := range outputs {
		t.attachment.Outputs[i] = outputName(f)
	}
	return t.run(), t.attachment
}

// sweep ends the processes of a command that another guest started.
func sweep(r *wire.Request) []uint32 {
	t := termination{mark: r.Command.Mark, attachment: r.Attachment, members: map[int]bool{}, suspects: map[int]bool{}}
	for _, pid := range r.PIDs {
		t.members[int(pid)] = false
		t.suspects[int(pid)] = true
	}
	return t.run()
}

// A termination ends one command's processes. It spares the daemons among them: those
// that have left the command's session and hold none of its outputs.
type termination struct {
	mark uint32
	// attachment is zero if the command's guest was lost. No process is spared then.
	attachment wire.Attachment
	// outputs is set only in the command's own guest.
	outputs []*os.File
	// members has the id of each of the command's processes. The value is true once a process is known not to be a daemon.
	members map[int]bool
	// suspects are taken to hold an output if their descriptors cannot be read.
	suspects map[int]bool
}

// run sends TERM, and KILL to the processes that outlast the grace period.
// It returns the ones that it could not end.
func (t *termination) run() (survivors []uint32) {
	start := time.Now()
	pause := time.Millisecond
	termSent := false
	for {
		var signal unix.Signal // during the grace period it stays zero, which only checks the permission to signal
		if !termSent {
			signal = unix.SIGTERM
		} else if time.Since(start) >= wire.KillGrace {
			signal = unix.SIGKILL
			t.killGroup()
		}
		termSent = true
		targets, unreadable := t.scan()
		denied := signalAll(targets, signal)
		if len(targets) == 0 && len(unreadable) > 0 && t.outputsHeldUnseen() {
			// One of the unreadable processes must hold the output, so they all become targets and get their TERM.
			for _, pid := range unreadable {
				t.members[pid] = true
			}
			termSent = false
			continue
		}
		if len(targets) == 0 {
			t.killGroup() // in case /proc is hidden
			return nil
		}
		if denied == len(targets) || (signal == unix.SIGKILL && time.Since(start) > killTimeout) {
			for _, pid := range targets[:min(len(targets), wire.MaxList)] {
				survivors = append(survivors, uint32(pid))
			}
			return survivors
		}
		time.Sleep(pause)
		pause = min(2*pause, 50*time.Millisecond)
	}
}

// killGroup kills the command's first process group, if this is the command's own guest.
func (t *termination) killGroup() {
	if t.outputs != nil {
		_ = unix.Kill(-int(t.attachment.Session), unix.SIGKILL)
	}
}

// signalAll signals the processes, and returns how many of them this guest has no right to signal.
func signalAll(pids []int, signal unix.Signal) (denied int) {
	for _, pid := range pids {
		err := unix.Kill(pid, signal)
		if errors.Is(err, unix.EPERM) {
			denied++
		} else if signal == unix.SIGTERM {
			_ = unix.Kill(pid, unix.SIGCONT) // a stopped process cannot act on TERM
		}
	}
	return denied
}

// scan returns the living processes that are to be ended, and those that may
// be daemons but whose descriptors cannot be read.
func (t *termination) scan() (targets, unreadable []int) {
	before := t.members
	t.members = map[int]bool{}
	session := int(t.attachment.Session)
	for _, p := range commandProcesses(t.mark, session, before) {
		t.members[p.PID] = false
		if p.Dead() {
			continue
		}
		attached := before[p.PID] || session == 0 || p.Session == session
		if !attached {
			holds, readable := holdsAny(p.PID, t.attachment.Outputs[:])
			attached = holds || (!readable && t.suspects[p.PID])
			if !attached && !readable {
				unreadable = append(unreadable, p.PID)
			}
		}
		if attached {
			t.members[p.PID] = true
			targets = append(targets, p.PID)
		}
	}
	return targets, unreadable
}

// outputsHeldUnseen reports whether an output is still open although
// no process whose descriptors can be read holds it.
func (t *termination) outputsHeldUnseen() bool {
	if !slices.ContainsFunc(t.outputs, hasWriter) {
		return false
	}
	return !slices.ContainsFunc(process.Others(), func(p process.Info) bool {
		holds, _ := holdsAny(p.PID, t.attachment.Outputs[:])
		return holds
	})
}

// holdsAny reports whether a process has one of the named files open, and whether that can be known.
func holdsAny(pid int, names []string) (holds, readable bool) {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	descriptors, err := os.ReadDir(dir)
	if err != nil {
		return false, !errors.Is(err, os.ErrPermission)
	}
	for _, descriptor := range descriptors {
		name, err := os.Readlink(dir + descriptor.Name())
		if errors.Is(err, os.ErrPermission) {
			return false, false
		}
		if err == nil && slices.Contains(names, name) {
			return true, true
		}
	}
	return false, true
}

// outputName is what /proc calls the other end of a pipe or terminal. It is empty if f is closed.
func outputName(f *os.File) (name string) {
	socket.Control(f, func(fd int) {
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFIFO {
			name = "pipe:[" + strconv.FormatUint(stat.Ino, 10) + "]"
		} else if number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN); err == nil {
			name = "/dev/pts/" + strconv.Itoa(int(number))
		}
	})
	return name
}

// hasWriter reports whether some process holds the other end of a pipe or terminal.
func hasWriter(f *os.File) (held bool) {
	socket.Control(f, func(fd int) {
		polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, err := unix.Poll(polled, 0)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(polled, 0)
		}
		held = polled[0].Revents&unix.POLLHUP == 0
	})
	return held
}

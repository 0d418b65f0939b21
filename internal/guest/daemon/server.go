//go:build linux || windows

package daemon

import (
	"errors"
	"io"
	"runtime"
	"sync"
	"syscall"
	"time"

	"paddock/internal/guest/wire"
)

// A server holds the commands and files that the host has open.
type server struct {
	spawner *spawner

	mu      sync.Mutex
	entries map[uint64]*entry
	// Every id up to floor has been used, and so has each in used.
	floor uint64
	used  map[uint64]bool
}

// An entry is a command or a file. It is made by the first request that names
// its id; repeats wait for that and share the outcome.
type entry struct {
	once  sync.Once
	value io.Closer
	err   error
}

// A refusal is an error that has no number in the kernel.
type refusal struct{ name, message string }

func (r *refusal) Error() string { return r.message }

var errUnknownID = &refusal{wire.ErrUnknownID, "no such command or file"}

func newServer() (*server, error) {
	sp, err := newSpawner()
	return &server{spawner: sp, entries: map[uint64]*entry{}, used: map[uint64]bool{}}, err
}

func (s *server) handle(r *wire.Request) *wire.Reply {
	for _, id := range r.Release {
		s.release(id)
	}
	reply, err := s.dispatch(r)
	if err == nil {
		threads, _ := runtime.ThreadCreateProfile(nil)
		reply.Tasks = uint32(threads)
		return reply
	}
	reply = &wire.Reply{Errno: errorName(err), Message: err.Error()}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reply.Message = errno.Error()
	}
	return reply
}

// errorName is what the host knows err by.
func errorName(err error) string {
	if own, ok := errors.AsType[*refusal](err); ok {
		return own.name
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errnoName(errno)
	}
	return "EIO"
}

func (s *server) dispatch(r *wire.Request) (*wire.Reply, error) {
	switch r.Op {
	case wire.OpHello:
		reply := hello()
		reply.InitTasks = initTasks()
		return reply, nil
	case wire.OpRelease:
		return new(wire.Reply), nil
	case wire.OpLookup:
		return withDeadline(func() (*wire.Reply, error) { return lookup(r) })
	case wire.OpSettle:
		settle(r.Wait)
		return &wire.Reply{InitTasks: initTasks()}, nil
	case wire.OpSweep:
		return &wire.Reply{PIDs: sweep(r)}, nil
	case wire.OpRead, wire.OpWrite:
		return withDeadline(func() (*wire.Reply, error) {
			f, err := obtain(s, r.ID, func() (*file, error) { return openFile(r) })
			if err != nil {
				return nil, err
			}
			return f.handle(r)
		})
	}
	c, err := obtain(s, r.ID, func() (*command, error) {
		if r.Op != wire.OpStart {
			return nil, errUnknownID
		}
		return startCommand(s.spawner, r)
	})
	if err != nil {
		return nil, err
	}
	return c.handle(r)
}

// obtain returns the thing called id, calling create at most once for it ever.
func obtain[T io.Closer](s *server, id uint64, create func() (T, error)) (value T, err error) {
	s.mu.Lock()
	e := s.entries[id]
	if e == nil && s.useLocked(id) {
		e = new(entry)
		s.entries[id] = e
	}
	s.mu.Unlock()
	if e == nil {
		return value, errUnknownID
	}
	e.once.Do(func() { e.value, e.err = create() })
	if e.err != nil {
		return value, e.err
	}
	value, ok := e.value.(T)
	if !ok {
		return value, errUnknownID
	}
	return value, nil
}

// useLocked marks id as used and reports whether it was fresh.
func (s *server) useLocked(id uint64) bool {
	if id <= s.floor || s.used[id] {
		return false
	}
	for s.used[id] = true; s.used[s.floor+1]; s.floor++ {
		delete(s.used, s.floor+1)
	}
	return true
}

func (s *server) release(id uint64) {
	s.mu.Lock()
	s.useLocked(id)
	e := s.entries[id]
	delete(s.entries, id)
	s.mu.Unlock()
	if e != nil {
		go func() {
			if e.once.Do(func() { e.err = errUnknownID }); e.err == nil {
				e.value.Close()
			}
		}()
	}
}

// fileTime bounds one step on a file. Only a file system served by the agent
// can take so long. It is shorter than the host's patience.
const fileTime = 15 * time.Second

func withDeadline(step func() (*wire.Reply, error)) (*wire.Reply, error) {
	var reply *wire.Reply
	done := make(chan error, 1)
	go func() {
		var err error
		reply, err = step()
		done <- err
	}()
	select {
	case err := <-done:
		return reply, err
	case <-time.After(fileTime):
		return nil, syscall.ETIMEDOUT
	}
}

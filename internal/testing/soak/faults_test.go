//go:build linux

package soak

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"paddock"
	"paddock/spec"
)

// A fault is what a sample meets. Its play returns what Paddock got wrong.
// The seed decides all but the timing, and no verdict depends on that.
type fault struct {
	name   string
	change func(*spec.Box)
	play   func(*sample) error
}

func starting(how string) func(*spec.Box) {
	return func(b *spec.Box) { b.Env = map[string]string{startVariable: how} }
}

// ending gives a box a main command that exits when told to.
func ending(b *spec.Box) {
	b.Idle = false
	b.Command = []string{"sh", "-c", "mkfifo /tmp/end; read code </tmp/end; exit $code"}
}

var faults = []fault{
	{"no fault", nil, opened(func(s *sample) error {
		jobs, _ := s.jobs()
		s.struck.Store(true)
		return s.together(s.ctx, jobs, fine)
	})},
	{"a request is cut", nil, opened(func(s *sample) error { return s.cut(&s.handle.sent, 0) })},
	{"a reply is lost", nil, opened(func(s *sample) error { return s.cut(&s.handle.received, 0) })},
	{"the runtime is away", nil, opened(func(s *sample) error { return s.cut(&s.handle.received, 1+s.Int64N(3)) })},
	{"a command's result is lost", nil, opened(func(s *sample) error {
		s.handle.received.set(s.IntN(12), s.strike(true, func() {}))
		return s.repeatable()
	})},
	{"an exchange is lost", starting(polled), opened(func(s *sample) error {
		s.handle.lossy.Store(true)
		s.struck.Store(true)
		return s.repeatable()
	})},
	{"the guest is killed", nil, opened((*sample).killGuest)},
	{"the box exits", ending, opened(func(s *sample) error {
		return s.endBox(unavailable, func() error {
			_, err := s.exec(s.ctx, "until [ -p /tmp/end ]; do sleep 0.1; done; echo 3 >/tmp/end; sleep 3600", paddock.Command{})
			return expect(err, unavailable)
		})
	})},
	{"the box is killed from outside", nil, opened(func(s *sample) error {
		return s.endBox(ourFault, func() error { return kill(s.sandbox) })
	})},
	{"calls are cancelled", nil, opened(func(s *sample) error {
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		jobs, within := s.jobs()
		s.eitherWay().set(within, s.strike(s.IntN(4) == 0, cancel))
		return cmp.Or(s.together(ctx, jobs, fine, cancelled), expect(s.work(s.ctx), fine))
	})},
	{"calls pass their deadline", nil, opened(func(s *sample) error {
		jobs, _ := s.jobs()
		patient := s.job()
		ctx, cancel := context.WithTimeout(s.ctx, s.moment(50*time.Millisecond))
		defer cancel()
		return atOnce(func() error { return expect(s.do(s.ctx, patient), fine) }, func() error {
			_, err := s.exec(ctx, "sleep 3600", paddock.Command{})
			s.struck.Store(true)
			return expect(err, expired)
		}, func() error { return s.together(ctx, jobs, fine, expired) })
	})},
	{"a command times out", nil, opened(func(s *sample) error {
		_, err := s.exec(s.ctx, "sleep 3600 & sleep 3600", paddock.Command{Timeout: time.Millisecond + s.moment(100*time.Millisecond)})
		s.struck.Store(true)
		return cmp.Or(expect(err, timedOut), s.noSleepers(), expect(s.work(s.ctx), fine))
	})},
	{"creation fails", starting(failCreate), (*sample).failToOpen},
	{"a start fails", starting(failStart), (*sample).failToOpen},
	{"a start is cancelled", nil, func(s *sample) error {
		ctx, cancel := context.WithCancel(s.ctx)
		defer time.AfterFunc(s.moment(400*time.Millisecond), cancel).Stop()
		if err := s.open(ctx); err != nil {
			s.struck.Store(true)
			return expect(err, cancelled)
		}
		cancel() // which the sandbox must outlive
		return expect(s.work(s.ctx), fine)
	}},
	{"removal fails", nil, opened(func(s *sample) error {
		s.struck.Store(true)
		if s.IntN(2) == 0 {
			s.handle.stuck.Store(true)
		} else {
			s.handle.unheard.Store(true)
		}
		return cmp.Or(expect(s.work(s.ctx), fine), expect(s.sandbox.Close(), injected), expect(s.work(s.ctx), removed))
	})},
	{"removal races with calls", nil, opened(func(s *sample) error {
		return s.during(removed, func() error { return atOnce(s.sandbox.Close, s.sandbox.Close) })
	})},
}

// opened starts a sandbox first, which must work.
func opened(play func(*sample) error) func(*sample) error {
	return func(s *sample) error {
		if err := expect(s.open(s.ctx), fine); err != nil {
			return err
		}
		return play(s)
	}
}

func atOnce(steps ...func() error) error {
	errs := make([]error, len(steps))
	var all sync.WaitGroup
	for i, step := range steps {
		all.Go(func() { errs[i] = step() })
	}
	all.Wait()
	return errors.Join(errs...)
}

func (s *sample) moment(within time.Duration) time.Duration {
	return time.Duration(s.Int64N(int64(within)))
}

func (s *sample) eitherWay() *fuse { return []*fuse{&s.handle.sent, &s.handle.received}[s.IntN(2)] }

func (s *sample) strike(cut bool, also func()) effect {
	return func([]byte) bool {
		s.struck.Store(true)
		also()
		return cut
	}
}

// cut breaks the stream once or twice in the middle of work, which must not notice.
func (s *sample) cut(f *fuse, refusals int64) error {
	jobs, within := s.jobs()
	again := s.IntN(2) == 0
	soon := s.IntN(300) // perhaps while the host attaches
	f.set(within, s.strike(true, func() {
		s.handle.refusals.Store(refusals)
		if again {
			f.set(soon, s.strike(true, func() {}))
		}
	}))
	return s.together(s.ctx, jobs, fine)
}

// repeatable runs a command whose first answer will not arrive, so that the host asks for it again.
func (s *sample) repeatable() error {
	result, err := s.exec(s.ctx, "cat /tmp/ledger", paddock.Command{})
	if err != nil {
		return expect(err, fine)
	}
	ledger, err := s.box.ReadFile(s.ctx, "/tmp/ledger", paddock.ReadOptions{})
	return cmp.Or(expect(err, fine), s.audit(result.Stdout.Text(), s.ledger), s.audit(string(ledger), s.ledger))
}

func (s *sample) noSleepers() error {
	// A process that has been ended keeps its name until it is reaped, which may be after its command's result.
	const script = "while grep -qs '(sleep) Z' /proc/[0-9]*/stat; do :; done; cat /proc/[0-9]*/comm"
	result, err := s.exec(s.ctx, script, paddock.Command{Timeout: 2 * time.Minute})
	if err == nil && (strings.Contains(result.Stdout.Text(), "sleep") || !strings.Contains(result.Stdout.Text(), "sh\n")) {
		return fmt.Errorf("%w: the box's processes are %q", errWrong, result.Stdout.Text())
	}
	return expect(err, fine)
}

func (s *sample) failToOpen() error {
	s.struck.Store(true)
	return expect(s.open(s.ctx), injected)
}

// during calls act at some point in the middle of work, which may then end in that way.
func (s *sample) during(may outcome, act func() error) error {
	jobs, within := s.jobs()
	now := make(chan struct{})
	begin := sync.OnceFunc(func() { close(now) })
	s.eitherWay().set(within, s.strike(false, begin))
	return atOnce(func() error {
		defer begin()
		return s.together(s.ctx, jobs, fine, may)
	}, func() error {
		<-now
		return act()
	})
}

func (s *sample) killGuest() error {
	err := s.during(unavailable, func() error {
		_, err := s.exec(s.ctx, "kill -KILL $PPID; exec sleep 3600", paddock.Command{})
		return expect(err, unavailable)
	})
	return cmp.Or(err, s.noSleepers(), expect(s.work(s.ctx), fine))
}

// endBox also tries a command that only the box's end can stop.
func (s *sample) endBox(want outcome, end func() error) error {
	if err := s.during(want, end); err != nil {
		return err
	}
	_, err := s.exec(s.ctx, "sleep 3600", paddock.Command{})
	return expect(err, want)
}

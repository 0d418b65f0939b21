package hostguard

import (
	"context"
	"io"
	"time"

	"paddock/internal/backendkit/optional"
)

// A pool is one resource that boxes draw on: the memory, the processes, or the bytes or inodes of one disk.
// Its methods need Guard.mu held, unless they say otherwise.
type pool struct {
	rules
	guard    *Guard
	accounts map[*account]struct{}
	wake     chan struct{}

	// free is the amount at the last look, and surveyed the amount when all boxes were last measured.
	free, surveyed int64
	// taken adds up every fall of free.
	taken int64
	pace  pace

	// stopping counts the boxes that are being stopped.
	stopping int
	shortage *shortage
	// spared is the last culprit, until it has stopped and the pool is not exhausted. The shortage that it caused is no fault for it.
	spared *Sandbox
	// ballast is disk that is given back when a box has filled the rest.
	ballast []io.Closer
	// ballasted says that the ballast is in place, or cannot be had.
	ballasted bool
}

func newPool(g *Guard, resource optional.Resource) *pool {
	p := &pool{rules: rulesFor(resource, g.machine), guard: g, accounts: map[*account]struct{}{}, wake: make(chan struct{}, 1)}
	g.workers.Go(p.poll)
	return p
}

func (p *pool) open(w *Watch, free int64) *account {
	if len(p.accounts) == 0 {
		p.free, p.surveyed = free, free
		p.pace = pace{free: free, at: time.Now()}
		p.rouse()
	}
	a := &account{pool: p, watch: w, freeAtStart: free, freeAtMeasure: free, takenAtStart: p.taken, takenAtMeasure: p.taken}
	p.accounts[a] = struct{}{}
	return a
}

// rouse makes the pool take its next look now.
func (p *pool) rouse() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// poll looks at the pool until the guard is closed. It takes the lock itself.
func (p *pool) poll() {
	g := p.guard
	var next <-chan time.Time
	for {
		select {
		case <-next:
		case <-p.wake:
		case <-g.life.Done():
			p.dropBallast(ballastParts)
			return
		}
		next = nil
		if interval, needed := p.look(); needed {
			next = time.After(interval)
		}
	}
}

// look reads the free amount and acts on it. It returns when to look again, unless there are no boxes. It takes the lock itself.
func (p *pool) look() (interval time.Duration, needed bool) {
	g := p.guard
	g.mu.Lock()
	var folder string
	for a := range p.accounts {
		folder, needed = a.watch.folder, true
		break
	}
	g.mu.Unlock()
	if !needed {
		return 0, false
	}
	free, err := g.machine.Free(p.resource, folder)
	if err == nil {
		p.takeBallast(folder, free)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	// A folder goes when its sandbox is removed. The next look picks another.
	if err == nil {
		p.observe(free)
	}
	return p.interval(), true
}

// interval is how long the fastest box would need to make the next survey due.
func (p *pool) interval() time.Duration {
	distance := p.free - (p.surveyed - p.step())
	seconds := min(float64(distance)/float64(p.maxRate), longestInterval.Seconds())
	return max(time.Duration(seconds*float64(time.Second)), shortestInterval)
}

// reserve is how much to keep free: a quarter of what the running boxes would have to themselves, or
// less on a large machine. So what others hold, stopped boxes among them, shrinks the reserve too.
func (p *pool) reserve() int64 {
	quarter := p.free / 4
	for a := range p.accounts {
		if a.running() {
			quarter += max(a.held-a.inherited, 0) / 4
		}
	}
	return min(quarter, p.maxReserve)
}

// step is how far the free amount may move before the boxes are measured again. It is fine near
// the reserve, so that a box which is large, but has stopped growing, is not taken for the culprit.
func (p *pool) step() int64 {
	reserve := p.reserve()
	step := min(p.surveyed/4, max(p.surveyed-reserve-reserve/8, reserve/8))
	return max(step, p.minStep)
}

// level is the free amount to judge by. During a shortage, room that has come back does not count.
func (p *pool) level() int64 {
	if p.shortage != nil {
		return min(p.free, p.shortage.lowest)
	}
	return p.free
}

// observe takes in the free amount, and measures the boxes if it is time to.
func (p *pool) observe(free int64) {
	if p.guard.life.Err() != nil {
		return
	}
	lowest := p.lowestSinceLastLook(free)
	p.pace.note(free)
	p.taken += max(p.free-free, 0)
	p.free = free

	if lowest < p.exhausted {
		p.beginShortage(lowest)
	} else if p.shortage == nil && p.stopping == 0 {
		p.spared = nil
	}
	if step := p.step(); p.surveyed-free >= step || free-p.surveyed >= step {
		p.survey()
	}
	for a := range p.accounts {
		if a.running() && !a.measuring && (a.due || a.mayBeOverLimit()) {
			p.measure(a)
		}
	}
}

// lowestSinceLastLook allows for a disk that was filling fast and has since been
// emptied, as by "cat /dev/zero >file; rm file". It may have been full in between.
func (p *pool) lowestSinceLastLook(free int64) int64 {
	if p.filling() && free/2 > p.free {
		return max(p.pace.project(), 0)
	}
	return free
}

// filling reports whether the pool is a disk that was near its end, and losing room, at the last look.
func (p *pool) filling() bool {
	return p.onDisk && p.pace.rate > 0 && (p.stopping > 0 || p.free < p.reserve())
}

// A pace is how fast a free amount was falling when it was last read.
type pace struct {
	free int64
	at   time.Time
	rate float64 // for each second
}

func (p *pace) note(free int64) {
	// Readings that are close together say little about the rate.
	if elapsed := time.Since(p.at); elapsed >= shortestInterval/2 {
		*p = pace{free: free, at: time.Now(), rate: float64(p.free-free) / elapsed.Seconds()}
	}
}

// project returns what would be free now if the rate had held.
func (p *pace) project() int64 { return p.free - int64(p.rate*time.Since(p.at).Seconds()) }

func (p *pool) survey() {
	p.surveyed = p.free
	for a := range p.accounts {
		a.due = true
	}
}

// measure measures one box in the background, so that a slow box holds up no other.
func (p *pool) measure(a *account) {
	g := p.guard
	a.due, a.measuring = false, true
	g.workers.Go(func() {
		ctx, cancel := context.WithTimeout(g.life, measureTime)
		defer cancel()
		usage, err := a.watch.box.Gauge.Usage(ctx, p.resource)

		g.mu.Lock()
		defer g.mu.Unlock()
		a.measuring = false
		if _, watched := p.accounts[a]; !watched || g.life.Err() != nil {
			return
		}
		if err != nil {
			a.growth, a.takenAtMeasure = 0, p.taken
		} else {
			a.update(usage)
		}
		if a.due {
			p.rouse()
		}
		p.judge(a)
	})
}

// recheck looks at a disk out of turn. It returns a channel that is closed when the
// shortage is settled, or nil if there is none. It takes the lock itself.
func (p *pool) recheck(folder string) <-chan struct{} {
	g := p.guard
	var free int64
	read := false
	if p.onDisk {
		var err error
		free, err = g.machine.Free(p.resource, folder)
		read = err == nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if read && (free < p.exhausted || free/2 > p.free && p.filling()) {
		p.observe(free)
	}
	if p.shortage == nil {
		return nil
	}
	return p.shortage.settled
}

// Package warm keeps a pool of spares, such as sandboxes, that are started before they are asked for.
// The number of spares of each kind follows the demand for that kind.
package warm

import (
	"context"
	"slices"
	"sync"
	"time"
)

// ttl is how long a spare waits to be taken, and how long demand is remembered.
const ttl = time.Minute

// A Maker makes spares of one kind.
type Maker[T any] struct {
	// Admit returns a function that starts a spare, or nil if there is no room just now. It must not wait.
	Admit func() func(context.Context) (T, error)
	// Healthy reports whether a spare is still as it was when it had started.
	Healthy func(T) bool
	// Discard removes a spare that is not handed out.
	Discard func(T)
}

// A Pool hands out each spare at most once.
type Pool[T any] struct {
	limit int
	// work counts each spare until it has been handed out or discarded.
	work sync.WaitGroup

	mu    sync.Mutex
	kinds map[string]*kind[T]
	// queue has the kinds that may have fewer spares than they want. Fill serves them in turn.
	queue  []*kind[T]
	count  int // of spares, of all kinds
	closed bool
}

// A kind is the spares for one key, and the demand for them.
type kind[T any] struct {
	Maker[T]
	// want grows with each request after the first that finds no spare ready,
	// and shrinks with each spare that nobody takes.
	want   int
	spares []*spare[T] // oldest first
	// broken says that a spare failed to start or became unsound, so that no more are made.
	broken      bool
	lastRequest time.Time
}

type spare[T any] struct {
	ready  chan struct{} // closed once value and err are set
	cancel context.CancelFunc
	expiry *time.Timer
	value  T
	err    error
}

func (s *spare[T]) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// New returns a pool that holds at most limit spares, of all kinds together.
func New[T any](limit int) *Pool[T] { return &Pool[T]{limit: limit, kinds: map[string]*kind[T]{}} }

// Take notes a request, and returns a spare if there is one, waiting for it if it has not yet started.
func (p *Pool[T]) Take(ctx context.Context, key string, maker Maker[T]) (value T, ok bool) {
	k, s := p.claim(key, maker)
	if s == nil {
		return value, false
	}
	select {
	case <-s.ready:
		if s.err == nil && maker.Healthy(s.value) {
			s.cancel()
			p.work.Done()
			return s.value, true
		}
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// Unless the caller gave up, the spare failed or became unsound, so this kind cannot be started early.
	k.broken = k.broken || ctx.Err() == nil
	go p.discard(k.Maker, s)
	return value, false
}

// claim records a request, and removes the best spare for it from the pool, if there is one.
func (p *Pool[T]) claim(key string, maker Maker[T]) (*kind[T], *spare[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || p.limit == 0 {
		return nil, nil
	}
	k, known := p.kinds[key]
	if !known {
		// The maker is not kept yet, since most kinds that are asked for once never are again.
		p.kinds[key] = &kind[T]{lastRequest: time.Now()}
		time.AfterFunc(ttl, func() { p.forget(key) })
		return nil, nil
	}
	k.Maker = maker
	k.lastRequest = time.Now()
	if !slices.Contains(p.queue, k) {
		p.queue = append(p.queue, k)
	}
	ready := slices.IndexFunc(k.spares, (*spare[T]).isReady)
	if ready < 0 {
		k.want = min(k.want+1, p.limit)
	}
	if len(k.spares) == 0 {
		return k, nil
	}
	s := k.spares[max(ready, 0)]
	p.removeLocked(k, s)
	return k, s
}

// forget drops a kind once nobody has asked for it for ttl.
func (p *Pool[T]) forget(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	k := p.kinds[key]
	if left := ttl - time.Since(k.lastRequest); left > 0 && !p.closed {
		time.AfterFunc(left, func() { p.forget(key) })
		return
	}
	p.emptyLocked(k)
	delete(p.kinds, key)
}

// Fill starts one spare, if one is wanted and admitted. Call it whenever there may be room.
func (p *Pool[T]) Fill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = slices.DeleteFunc(p.queue, func(k *kind[T]) bool { return k.broken || len(k.spares) >= k.want })
	if p.closed || p.count >= p.limit || len(p.queue) == 0 {
		return
	}
	k := p.queue[0]
	p.queue = append(p.queue[1:], k)
	start := k.Admit()
	if start == nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &spare[T]{ready: make(chan struct{}), cancel: cancel}
	k.spares = append(k.spares, s)
	p.count++
	p.work.Add(1)
	go func() {
		s.value, s.err = start(ctx)
		close(s.ready)
		p.started(k, s)
		p.Fill()
	}()
}

// started drops a spare that failed, and sets the expiry of one that is ready.
func (p *Pool[T]) started(k *kind[T], s *spare[T]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.Contains(k.spares, s) {
		return
	}
	if s.err != nil {
		k.broken = true
		p.dropLocked(k, s)
		return
	}
	s.expiry = time.AfterFunc(ttl, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if slices.Contains(k.spares, s) {
			k.want--
			p.dropLocked(k, s)
		}
	})
}

func (p *Pool[T]) removeLocked(k *kind[T], s *spare[T]) {
	k.spares = slices.DeleteFunc(k.spares, func(other *spare[T]) bool { return other == s })
	p.count--
	if s.expiry != nil {
		s.expiry.Stop()
	}
}

func (p *Pool[T]) dropLocked(k *kind[T], s *spare[T]) {
	p.removeLocked(k, s)
	go p.discard(k.Maker, s)
}

func (p *Pool[T]) emptyLocked(k *kind[T]) {
	k.want = 0
	for len(k.spares) > 0 {
		p.dropLocked(k, k.spares[0])
	}
}

func (p *Pool[T]) discard(maker Maker[T], s *spare[T]) {
	defer p.work.Done()
	s.cancel()
	<-s.ready
	if s.err == nil {
		maker.Discard(s.value)
	}
}

// DiscardAll discards every spare, for a request that lacks room.
func (p *Pool[T]) DiscardAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, k := range p.kinds {
		if p.count == 0 {
			break
		}
		p.emptyLocked(k)
	}
}

// Len counts the spares, started or not.
func (p *Pool[T]) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.count
}

// Close returns when every spare has been discarded or taken. No more are started.
func (p *Pool[T]) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.DiscardAll()
	p.work.Wait()
}

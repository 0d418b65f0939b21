package docker

import (
	"sync"

	"paddock/backend"
	"paddock/internal/gateway/bridge"
)

// A run holds what its sandboxes share on the engine: a volume with the guest, the containers
// that hold images, and the containers that guard networks. Sweep removes them.
type run struct {
	*connection
	id      string
	holders holderCache

	guestLock    chan struct{}     // a mutex for guestVolumes, which a caller can stop waiting for
	guestVolumes map[string]string // by architecture

	mu            sync.Mutex
	networkGuards map[bool]*bridge.Client // by whether it has gateways
}

// run returns the owner's run. The first call records the engine for Sweep, before anything is created there.
func (d *docker) run(c *connection, owner backend.Owner) (*run, error) {
	if r, ok := d.runs.Load(owner.Run); ok {
		return r.(*run), nil
	}
	if err := c.saveEndpoint(owner); err != nil {
		return nil, err
	}
	own := *c
	own.stateDir = owner.Dir
	r, _ := d.runs.LoadOrStore(owner.Run, &run{
		connection:    &own,
		id:            owner.Run,
		guestLock:     make(chan struct{}, 1),
		guestVolumes:  map[string]string{},
		networkGuards: map[bool]*bridge.Client{},
	})
	return r.(*run), nil
}

func (r *run) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, guard := range r.networkGuards {
		guard.Close()
	}
	r.Close()
}

func (r *run) labels() map[string]string { return map[string]string{runLabel: r.id} }

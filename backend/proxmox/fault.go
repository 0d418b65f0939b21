package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
)

// errVMDamaged marks a failure that comes from the state of the VM's own files.
var errVMDamaged = errors.New("the guest program cannot work in the VM")

// An exchangeResult is what one exchange shows about a VM.
type exchangeResult int

const (
	// notFromVM is a success, or a failure of the server or the way to it.
	notFromVM exchangeResult = iota
	// failedInVM is a failure that the VM caused.
	failedInVM
	// cancelled shows nothing, since the caller gave up.
	cancelled
)

// A failureStreak measures for how long every exchange has failed because of the VM.
type failureStreak struct {
	mu           sync.Mutex
	firstFailure time.Time // zero if there is no streak
	lastExchange time.Time
}

// record notes an exchange. If that failed in the VM, record returns how long the streak has lasted, and otherwise zero.
func (s *failureStreak) record(result exchangeResult) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	// After a long time without exchanges, the VM may have worked in between.
	if result == notFromVM || now.Sub(s.lastExchange) > maxOutage {
		s.firstFailure = time.Time{}
	}
	s.lastExchange = now
	if result != failedInVM {
		return 0
	}
	if s.firstFailure.IsZero() {
		s.firstFailure = now
	}
	return now.Sub(s.firstFailure)
}

// attributeFailure takes the error of each exchange, nil included, and returns the one to report.
// If the server works, lets the VM run, and for too long gets no valid answer from its
// guest agent, the box is to blame, and the error becomes backend.ErrObstructed.
func (a *agent) attributeFailure(ctx context.Context, err error) error {
	// The server gives the status 500 for whatever goes wrong with a guest agent.
	agentFailed := pve.Status(err) == http.StatusInternalServerError && !isPaused(a.pauseEpoch.Load())
	result := notFromVM
	switch {
	case agentFailed, errors.Is(err, errVMDamaged):
		result = failedInVM
	case ctx.Err() != nil:
		result = cancelled
	}
	if a.failures.record(result) <= a.server.settings.agentTimeout {
		return err
	}
	if err := a.checkNotStalled(ctx); err != nil {
		return err
	}
	return backend.ErrObstructed
}

// checkNotStalled returns an error unless the server is letting the VM run. A VM can suspend itself, or panic, on its own.
func (m *machine) checkNotStalled(ctx context.Context) error {
	current, err := pve.Get[struct{ QMPStatus string }](ctx, m.server.api, m.path()+"/status/current", nil)
	if err != nil {
		return err
	}
	switch current.QMPStatus {
	case "running", "suspended", "guest-panicked":
		return nil
	case "io-error":
		return fmt.Errorf("the server has paused VM %d for a disk error; its storage may be full", m.id)
	}
	return fmt.Errorf("VM %d is in the state %.40q", m.id, current.QMPStatus)
}

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"paddock/backend"
	"paddock/internal/util/retry"
	"paddock/internal/util/termsafe"
)

// A capacityError says that the cluster has no room for a sandbox now, and why.
type capacityError string

func (e capacityError) Error() string { return string(e) }

// retryWhileFull repeats attempt for as long as it returns a capacityError.
func (s *sandbox) retryWhileFull(ctx context.Context, attempt func() error) error {
	backoff := retry.Backoff{First: 500 * time.Millisecond, Max: 10 * time.Second}
	for {
		err := attempt()
		reason, full := errors.AsType[capacityError](err)
		if !full {
			return err
		}
		s.notifyWaiting(string(reason))
		if err := sleepAbout(ctx, backoff.Next()); err != nil {
			return err
		}
	}
}

func (s *sandbox) notifyWaiting(text string) {
	s.notify(backend.Notice{Kind: backend.Waiting, Text: text})
}

// schedule creates the pods, and waits until each has a node. A sandbox that gets only
// some of its pods removes them and tries again. Otherwise two sandboxes could deadlock.
func (s *sandbox) schedule(ctx context.Context, wanted []*blueprint) error {
	return s.retryWhileFull(ctx, func() error {
		scheduleErr := s.scheduleOnce(ctx, wanted)
		if _, full := errors.AsType[capacityError](scheduleErr); full {
			if err := s.run.removePods(ctx, s.pods); err != nil {
				return err
			}
			s.pods = nil
		}
		return scheduleErr
	})
}

// minHoldTime is the least time for which a sandbox holds some nodes while it waits for the rest.
const minHoldTime = 3 * time.Minute

func (s *sandbox) scheduleOnce(ctx context.Context, wanted []*blueprint) error {
	for _, b := range wanted {
		if err := s.createPod(ctx, b); err != nil {
			return err
		}
	}
	// The time is random, so that one of two deadlocked sandboxes gives way first.
	holdUntil := time.Now().Add(minHoldTime + rand.N(minHoldTime))
	for _, p := range s.pods {
		wait := &nodeWait{sandbox: s, pod: p, start: time.Now(), holdUntil: holdUntil}
		if err := wait.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

// createPod tracks a pod before it creates it, so that no event of the watch is missed.
func (s *sandbox) createPod(ctx context.Context, b *blueprint) error {
	b.pod = s.run.track(b.object, b.title)
	if b.pod == nil {
		return s.refuseTakenName(b.object)
	}
	refused, err := s.createObject(ctx, b.object)
	if refused {
		s.run.untrack(b.pod)
	} else {
		s.pods = append(s.pods, b.pod)
	}
	return err
}

// A nodeWait is one pod's wait for a node.
type nodeWait struct {
	sandbox *sandbox
	pod     *pod
	start   time.Time
	// holdUntil is when the sandbox gives up the nodes that its other pods have.
	holdUntil time.Time
	// lastOffer is when an autoscaler was last seen to be adding a node for the pod.
	lastOffer time.Time
}

func (w *nodeWait) run(ctx context.Context) error {
	return w.pod.await(ctx, func(state *core.Pod, gone, poll bool) (bool, error) {
		if err := lost(state, gone); err != nil {
			return false, fmt.Errorf("%s: %w", w.pod.title, err)
		}
		if state.Spec.NodeName != "" {
			return true, nil
		}
		if !poll {
			return false, nil
		}
		return false, w.diagnose(ctx, state)
	})
}

// diagnose tells the user why the pod has no node. It returns an error if the wait should end.
func (w *nodeWait) diagnose(ctx context.Context, state *core.Pod) error {
	s := w.sandbox
	i := slices.IndexFunc(state.Status.Conditions, func(c core.PodCondition) bool { return c.Reason == core.PodReasonUnschedulable })
	if i < 0 {
		s.notifyWaiting("waiting for the cluster's scheduler")
		return nil
	}
	verdict := state.Status.Conditions[i].Message
	reason := shortenVerdict(verdict)
	w.pollAutoscaler(ctx)
	scalingUp := time.Since(w.lastOffer) < s.run.StartTime
	switch {
	case scalingUp:
		reason = "the autoscaler is adding one"
	case strings.Contains(verdict, "PersistentVolumeClaim"):
		if err := s.checkClaims(ctx, time.Since(w.start)); err != nil {
			return err
		}
	case !isTemporary(verdict) && time.Since(w.start) >= s.run.autoscalerTimeout:
		return s.refuse(w.pod.key,
			"no node of the cluster can ever take %s, and no autoscaler offers one; ask for less, or for other nodes (%s)",
			w.pod.title, reason)
	}
	notice := "waiting for a node for " + w.pod.title + ": " + reason
	if !scalingUp && time.Now().After(w.holdUntil) && s.holdsANode() {
		return capacityError(notice)
	}
	s.notifyWaiting(notice)
	return nil
}

// pollAutoscaler looks for an autoscaler's offer. Each look costs a request and
// hundreds of pods may be waiting, so after the first few it skips most calls.
func (w *nodeWait) pollAutoscaler(ctx context.Context) {
	r := w.sandbox.run
	if time.Since(w.start) >= 2*r.autoscalerTimeout && rand.N(12) != 0 {
		return
	}
	const declined = "NotTriggerScaleUp"
	event := r.lastEvent(ctx, w.pod.GetName(), "TriggeredScaleUp", "Nominated", declined)
	if event != nil && event.Reason != declined {
		w.lastOffer = time.Now()
	}
}

func (s *sandbox) holdsANode() bool {
	return slices.ContainsFunc(s.pods, func(p *pod) bool { return p.lastState().Spec.NodeName != "" })
}

// shortenVerdict keeps the part of the scheduler's message that is about the pod's own needs.
func shortenVerdict(verdict string) string {
	short, _, _ := strings.Cut(termsafe.Line(verdict), " no new claims")
	short, _, _ = strings.Cut(short, " preemption:")
	return short
}

// isTemporary reports whether the scheduler's verdict on a pod can change without a new
// node. The scheduler gives every verdict the reason Unschedulable, so this reads its message.
func isTemporary(verdict string) bool {
	needs, preemption, _ := strings.Cut(verdict, "preemption:")
	if strings.Contains(needs, "node.kubernetes.io/") { // the taint of a node that is starting, or under pressure
		return true
	}
	if !containsAny(needs, "Insufficient", "Too many pods") {
		return false
	}
	// When the scheduler looks for pods to evict, it has found a node that is large enough.
	return containsAny(preemption, "victims", "Insufficient", "Too many pods") || !strings.Contains(preemption, "not helpful")
}

// checkClaims returns an error if one of the sandbox's volume claims will never be bound.
func (s *sandbox) checkClaims(ctx context.Context, waited time.Duration) error {
	for _, o := range s.objects {
		if o.resource() != "persistentvolumeclaims" {
			continue
		}
		event := s.run.lastEvent(ctx, o.GetName(), "Failed")
		if event == nil {
			continue
		}
		// Only the event's message tells a missing class from a provisioner that may recover.
		if containsAny(event.Message, "not found", "no storage class") || waited > s.run.StartTime {
			return s.refuse(o.key, "the cluster cannot make this volume; set PADDOCK_K8S_STORAGE_CLASS to a class with ReadWriteMany (%s)",
				termsafe.Line(event.Message))
		}
	}
	return nil
}

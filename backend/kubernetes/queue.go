package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/backend"
	"paddock/internal/util/termsafe"
)

// A noRoom error says why a sandbox must wait.
type noRoom string

func (e noRoom) Error() string { return string(e) }

// queue repeats try for as long as it finds no room.
func (s *sandbox) queue(ctx context.Context, try func() error) error {
	for pause := 500 * time.Millisecond; ; pause = min(2*pause, 10*time.Second) {
		err := try()
		why, full := errors.AsType[noRoom](err)
		if !full {
			return err
		}
		if s.notify(backend.Notice{Kind: backend.Waiting, Text: string(why)}); !sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// schedule makes the pods, and waits until each has a node. A sandbox that gets
// only some of them gives those back, or two could wait for each other for good.
func (s *sandbox) schedule(ctx context.Context, wanted []*blueprint) error {
	return s.queue(ctx, func() error {
		err := s.place(ctx, wanted)
		if _, full := errors.AsType[noRoom](err); full {
			if failure := s.run.removePods(ctx, s.pods); failure != nil {
				return failure
			}
			s.pods = nil
		}
		return err
	})
}

func (s *sandbox) place(ctx context.Context, wanted []*blueprint) error {
	for _, b := range wanted {
		if b.pod = s.run.track(b.object, b.what); b.pod == nil {
			return s.nameTaken(b.object)
		}
		s.pods = append(s.pods, b.pod)
		if refused, err := s.make(ctx, b.object); refused {
			s.pods = s.pods[:len(s.pods)-1]
			s.run.pods.CompareAndDelete(b.GetName(), b.pod)
			return err
		} else if err != nil {
			return err
		}
	}
	giveBack := time.Now().Add(holdTime + rand.N(holdTime))
	for _, p := range s.pods {
		if err := s.awaitNode(ctx, p, giveBack); err != nil {
			return err
		}
	}
	return nil
}

// holdTime is the least that a sandbox holds some pods while it waits for the rest.
const holdTime = 3 * time.Minute

func (s *sandbox) awaitNode(ctx context.Context, p *pod, giveBack time.Time) error {
	begun, offered := time.Now(), time.Time{}
	return p.await(ctx, func(state *core.Pod, gone, slow bool) (bool, error) {
		if err := lost(state, gone); err != nil {
			return false, fmt.Errorf("%s: %w", p.what, err)
		} else if state.Spec.NodeName != "" || !slow {
			return state.Spec.NodeName != "", nil
		}
		i := slices.IndexFunc(state.Status.Conditions, func(c core.PodCondition) bool { return c.Reason == core.PodReasonUnschedulable })
		if i < 0 {
			s.notify(backend.Notice{Kind: backend.Waiting, Text: "waiting for the cluster's scheduler"})
			return false, nil
		}
		verdict := state.Status.Conditions[i].Message
		why, _, _ := strings.Cut(termsafe.Line(verdict), " no new claims")
		why, _, _ = strings.Cut(why, " preemption:")
		// Each look costs a request, and hundreds may be waiting.
		if time.Since(begun) < 2*s.run.autoscalerTime || rand.N(12) == 0 {
			if e := s.run.lastEvent(ctx, p.GetName(), "TriggeredScaleUp|NotTriggerScaleUp|Nominated"); e != nil && e.Reason != "NotTriggerScaleUp" {
				offered = time.Now()
			}
		}
		switch {
		case time.Since(offered) < s.run.StartTime:
			why = "the autoscaler is adding one"
		case strings.Contains(verdict, "PersistentVolumeClaim"):
			if err := s.checkClaims(ctx, time.Since(begun)); err != nil {
				return false, err
			}
		case !busy(verdict) && time.Since(begun) >= s.run.autoscalerTime:
			return false, s.refuse(p.key, "no node of the cluster can ever take %s, and no autoscaler offers one; ask for less, or for other nodes (%s)", p.what, why)
		}
		why = "waiting for a node for " + p.what + ": " + why
		holding := slices.ContainsFunc(s.pods, func(other *pod) bool {
			state, _, _ := other.latest()
			return state.Spec.NodeName != ""
		})
		if holding && time.Now().After(giveBack) && time.Since(offered) > s.run.StartTime {
			return false, noRoom(why)
		}
		s.notify(backend.Notice{Kind: backend.Waiting, Text: why})
		return false, nil
	})
}

// busy reports whether the scheduler's verdict on a pod can change without a new
// node. When it looks for pods to evict, it has found a node that is large enough.
func busy(verdict string) bool {
	own, eviction, _ := strings.Cut(verdict, "preemption:")
	if containsAny(own, "node.kubernetes.io/") { // a node that is starting, or under pressure
		return true
	}
	return containsAny(own, "Insufficient", "Too many pods") && (containsAny(eviction, "victims", "Insufficient", "Too many pods") || !containsAny(eviction, "not helpful"))
}

func (s *sandbox) checkClaims(ctx context.Context, waited time.Duration) error {
	for _, o := range s.objects {
		if !strings.HasSuffix(o.collection, "/persistentvolumeclaims") {
			continue
		}
		e := s.run.lastEvent(ctx, o.GetName(), "Failed")
		if e != nil && (containsAny(e.Message, "not found", "no storage class") || waited > s.run.StartTime) {
			return s.refuse(o.key, "the cluster cannot make this volume; set PADDOCK_K8S_STORAGE_CLASS to a class with ReadWriteMany (%s)", termsafe.Line(e.Message))
		}
	}
	return nil
}

var exceeded = regexp.MustCompile(`exceeded quota: (\S+), requested: (\S+), used: \S+, limited: (\S+)`)

// quotaRefusal returns nil unless err is a quota's refusal. It is then a noRoom,
// unless the quota is too small for this sandbox alone.
func (s *sandbox) quotaRefusal(o *object, err error) error {
	m := exceeded.FindStringSubmatch(fmt.Sprint(err))
	if m == nil || !apierrors.IsForbidden(err) {
		return nil
	}
	limits := amounts(m[3])
	for name, needed := range amounts(m[2]) {
		for _, p := range s.pods {
			if p.object != o {
				needed.Add(usage(p.manifest.(*core.Pod), name))
			}
		}
		if limit := limits[name]; needed.Cmp(limit) > 0 {
			return s.refuse(o.key, "one sandbox needs at least %s=%s, and quota %s allows %s in all; ask for less, or raise the quota", name, &needed, m[1], &limit)
		}
	}
	return noRoom(fmt.Sprintf("waiting for quota %s in %s, which allows %s", m[1], s.run.cluster, m[3]))
}

func amounts(list string) map[string]resource.Quantity {
	found := map[string]resource.Quantity{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		found[name], _ = resource.ParseQuantity(text)
	}
	return found
}

// usage is what a pod counts for under one of a quota's names.
func usage(p *core.Pod, name string) (total resource.Quantity) {
	if name == "pods" || name == "count/pods" {
		return resource.MustParse("1")
	}
	for _, c := range p.Spec.Containers {
		amount, requested := c.Resources.Requests[core.ResourceName(strings.TrimPrefix(name, "requests."))]
		if !requested {
			amount = c.Resources.Limits[core.ResourceName(strings.TrimPrefix(strings.TrimPrefix(name, "limits."), "requests."))]
		}
		total.Add(amount)
	}
	return total
}

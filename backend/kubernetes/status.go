package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"paddock/backend"
	"paddock/internal/util/termsafe"
)

func statuses(state *core.Pod) []core.ContainerStatus {
	return slices.Concat(state.Status.InitContainerStatuses, state.Status.ContainerStatuses)
}

func stateOf(state *core.Pod, container string) core.ContainerState {
	for _, s := range statuses(state) {
		if s.Name == container {
			return s.State
		}
	}
	return core.ContainerState{}
}

// Digest implements ability.Digester. Runtimes put a scheme or the image's name before it.
func (s *sandbox) Digest(box string) string {
	b := s.boxes[box]
	if b == nil || b.pod == nil {
		return ""
	}
	state, _, _ := b.pod.latest()
	for _, c := range statuses(state) {
		if c.Name == b.container {
			return c.ImageID[strings.LastIndexAny(c.ImageID, "@/")+1:]
		}
	}
	return ""
}

// overQuota matches an eviction for what the pod itself wrote.
var overQuota = regexp.MustCompile(`ephemeral local storage usage exceeds|Usage of EmptyDir volume|exceeded its local ephemeral storage limit`)

// lost says what the cluster has done to a pod, or returns nil.
func lost(state *core.Pod, gone bool) error {
	for _, c := range state.Status.Conditions {
		if c.Type == core.DisruptionTarget && c.Status == core.ConditionTrue {
			return fmt.Errorf("the cluster evicted its pod (%s: %s)", termsafe.Line(c.Reason), termsafe.Line(c.Message))
		}
	}
	switch {
	case gone || state.DeletionTimestamp != nil:
		return errDeleted
	case state.Status.Reason != "" && state.Status.Phase == core.PodFailed:
		return fmt.Errorf("the cluster stopped its pod (%s: %s)", termsafe.Line(state.Status.Reason), termsafe.Line(state.Status.Message))
	}
	return nil
}

var errDeleted = errors.New("its pod was deleted, by somebody else or because the run's lease ran out")

// absent matches a registry's answers that another try will not change.
var absent = regexp.MustCompile(`(?i)manifest unknown|not found|unauthorized|denied|forbidden|no basic auth|no match for platform|no such host`)

// pullTime is how long a registry may fail for other reasons.
const pullTime = time.Minute

// awaitContainer waits until a container of a pod that has a node has started. It
// gives up as soon as it is clear that it never will.
func (s *sandbox) awaitContainer(ctx context.Context, p *pod, container string) error {
	begun, reason := time.Now(), "the node has not said why"
	var failingSince time.Time
	return p.await(ctx, func(state *core.Pod, gone, slow bool) (bool, error) {
		if err := lost(state, gone); err != nil {
			return false, err
		}
		started := false
		for _, c := range statuses(state) {
			switch waiting, ended := c.State.Waiting, c.State.Terminated; {
			case ended != nil && ended.Reason == "StartError":
				return false, fmt.Errorf("container %s cannot start: %s", c.Name, termsafe.Line(ended.Message))
			case c.Name == container && waiting == nil:
				started = true
			// Under gVisor a pod's containers can end together, and the box's own end then says why.
			case ended != nil && ended.ExitCode != 0 && stateOf(state, container).Terminated == nil:
				logs, _ := p.logs(ctx, c.Name)
				return false, fmt.Errorf("container %s exited with code %d (%s)\n%s", c.Name, ended.ExitCode, termsafe.Line(ended.Reason), termsafe.Tail(logs))
			case waiting == nil:
			case slices.Contains([]string{"ErrImagePull", "ImagePullBackOff"}, waiting.Reason) && !absent.MatchString(waiting.Message):
				if failingSince = cmp.Or(failingSince, time.Now()); time.Since(failingSince) > pullTime {
					return false, fmt.Errorf("the node cannot pull %s: %s", c.Image, termsafe.Line(waiting.Message))
				}
			case containsAny(waiting.Reason, "Image"):
				return false, s.refuseImage(p, c)
			case containsAny(waiting.Reason, "Error"):
				return false, fmt.Errorf("container %s cannot be made: %s", c.Name, termsafe.Line(waiting.Message))
			}
		}
		if started {
			return true, nil
		} else if slow && s.run.curiosity.Allow() {
			if e := s.run.lastEvent(ctx, p.GetName(), ""); e != nil {
				reason = termsafe.Line(e.Message)
				if containsAny(e.Message, "no runtime for", "failed to get sandbox runtime") {
					return false, fmt.Errorf("its node lacks the runtime (%s); %s", reason, runtimeFix)
				}
				if e.Reason == "Pulling" || e.Type == core.EventTypeWarning {
					s.notify(backend.Notice{Kind: backend.Progress, Text: "starting " + p.what + ": " + reason})
				}
			}
		}
		if time.Since(begun) > s.run.StartTime {
			return false, fmt.Errorf("it is not running after %s (%s); INSPECT_HELM_TIMEOUT sets that limit", s.run.StartTime, reason)
		}
		return false, nil
	})
}

func (s *sandbox) refuseImage(p *pod, c core.ContainerStatus) error {
	why := termsafe.Line(c.State.Waiting.Message)
	if c.Name == helperName || c.Name == linkName {
		return fmt.Errorf("the cluster cannot get the helper image %s; set PADDOCK_K8S_HELPER_IMAGE to a BusyBox that it can (%s)", s.run.HelperImage, why)
	}
	return s.refuse(p.key+".image", "the cluster cannot get %s; check the name, push it to a registry, or give imagePullSecrets (%s)", c.Image, why)
}

// lastEvent returns an object's latest event, with one of the reasons that a pattern matches.
func (c *cluster) lastEvent(ctx context.Context, name, reasons string) (last *core.Event) {
	var list core.EventList
	_ = c.read(ctx, c.client.Get().AbsPath(c.collection("v1", "events")).Param("fieldSelector", "involvedObject.name="+name), &list)
	when := func(e *core.Event) time.Time { return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time) }
	for _, e := range list.Items {
		if wanted, _ := regexp.MatchString(reasons, e.Reason); wanted && (last == nil || !when(&e).Before(when(last))) {
			last = &e
		}
	}
	return last
}

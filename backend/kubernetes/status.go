package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"paddock/internal/backendkit/optional"
	"paddock/internal/util/termsafe"
)

func containerStatuses(state *core.Pod) []core.ContainerStatus {
	return slices.Concat(state.Status.InitContainerStatuses, state.Status.ContainerStatuses)
}

// containerStatus returns the status of the named container, which is empty if the pod has none for it yet.
func containerStatus(state *core.Pod, container string) core.ContainerStatus {
	for _, status := range containerStatuses(state) {
		if status.Name == container {
			return status
		}
	}
	return core.ContainerStatus{}
}

func containerState(state *core.Pod, container string) core.ContainerState {
	return containerStatus(state, container).State
}

var _ optional.Digester = (*sandbox)(nil)

// Digest implements optional.Digester.
func (s *sandbox) Digest(box string) string {
	b := s.boxes[box]
	if b == nil || b.pod == nil {
		return ""
	}
	// Runtimes put a scheme or the image's name before the digest.
	id := containerStatus(b.pod.lastState(), b.container).ImageID
	return id[strings.LastIndexAny(id, "@/")+1:]
}

var errDeleted = errors.New("its pod was deleted, by somebody else or because the run's lease ran out")

// lost returns an error if the cluster has evicted, deleted or stopped a pod.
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

// lastEvent returns the latest event about the named object, or nil. If reasons are
// given, it considers only the events whose reason contains one of them.
func (c *cluster) lastEvent(ctx context.Context, name string, reasons ...string) *core.Event {
	var list core.EventList
	request := c.client.Get().AbsPath(c.collection("v1", "events")).Param("fieldSelector", "involvedObject.name="+name)
	_ = c.read(ctx, request, &list) // events only explain a wait, which goes on without them
	var last *core.Event
	for i := range list.Items {
		event := &list.Items[i]
		if len(reasons) > 0 && !containsAny(event.Reason, reasons...) {
			continue
		}
		if last == nil || !eventTime(event).Before(eventTime(last)) {
			last = event
		}
	}
	return last
}

func eventTime(e *core.Event) time.Time { return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time) }

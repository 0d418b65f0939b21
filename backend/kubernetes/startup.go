package kubernetes

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	core "k8s.io/api/core/v1"

	"paddock/backend"
	"paddock/internal/run/fault"
	"paddock/internal/util/termsafe"
)

// permanentPullFailure matches the answers of a registry that a retry will not change.
// The kubelet gives every failed pull the same reason, so only its message tells.
var permanentPullFailure = regexp.MustCompile(
	`(?i)manifest unknown|not found|unauthorized|denied|forbidden|no basic auth|no match for platform|no such host`)

// pullRetryPeriod is how long a registry may fail for other reasons.
const pullRetryPeriod = time.Minute

// awaitContainer waits until a container of a scheduled pod has started. It gives
// up as soon as it is clear that the container never will.
func (s *sandbox) awaitContainer(ctx context.Context, p *pod, container string) error {
	wait := &containerWait{sandbox: s, pod: p, container: container, lastMessage: "the node has not said why"}
	start := time.Now()
	return p.await(ctx, func(state *core.Pod, gone, poll bool) (bool, error) {
		if err := lost(state, gone); err != nil {
			return false, err
		}
		if started, err := wait.checkContainers(ctx, state); started || err != nil {
			return started, err
		}
		if poll && s.run.diagnostics.Allow() {
			if err := wait.checkEvents(ctx); err != nil {
				return false, err
			}
		}
		if time.Since(start) > s.run.StartTime {
			return false, fmt.Errorf("it is not running after %s (%s); INSPECT_HELM_TIMEOUT sets that limit",
				s.run.StartTime, wait.lastMessage)
		}
		return false, nil
	})
}

// A containerWait is the wait for one container to start.
type containerWait struct {
	sandbox   *sandbox
	pod       *pod
	container string

	lastMessage      string // of the pod's latest event
	pullFailingSince time.Time
}

// checkContainers reports whether the awaited container has started. It returns an
// error if any container of the pod has failed in a way that prevents that.
func (w *containerWait) checkContainers(ctx context.Context, state *core.Pod) (started bool, err error) {
	// Under gVisor a pod's containers can end together, and the awaited one's own end then says why.
	awaitedHasEnded := containerState(state, w.container).Terminated != nil
	for _, c := range containerStatuses(state) {
		ended := c.State.Terminated
		switch {
		case ended != nil && ended.Reason == "StartError":
			return false, fmt.Errorf("container %s cannot start: %s", c.Name, termsafe.Line(ended.Message))
		case c.Name == w.container && c.State.Waiting == nil:
			started = true
		case ended != nil && ended.ExitCode != 0 && !awaitedHasEnded:
			logs, _ := w.pod.logs(ctx, c.Name)
			output := termsafe.Tail(logs)
			err := fmt.Errorf("container %s exited with code %d (%s)\n%s", c.Name, ended.ExitCode, termsafe.Line(ended.Reason), output)
			return false, fault.Quoting(err, output)
		case c.State.Waiting != nil:
			if err := w.checkWaiting(c); err != nil {
				return false, err
			}
		}
	}
	return started, nil
}

// checkWaiting returns an error if a waiting container will never be created.
func (w *containerWait) checkWaiting(c core.ContainerStatus) error {
	waiting := c.State.Waiting
	pullFailed := waiting.Reason == "ErrImagePull" || waiting.Reason == "ImagePullBackOff"
	switch {
	case pullFailed && !permanentPullFailure.MatchString(waiting.Message):
		if w.pullFailingSince.IsZero() {
			w.pullFailingSince = time.Now()
		}
		if time.Since(w.pullFailingSince) > pullRetryPeriod {
			return fmt.Errorf("the node cannot pull %s: %s", c.Image, termsafe.Line(waiting.Message))
		}
	case strings.Contains(waiting.Reason, "Image"): // such as InvalidImageName and ErrImageNeverPull
		return w.explainMissingImage(c)
	case strings.Contains(waiting.Reason, "Error"): // such as CreateContainerConfigError
		return fmt.Errorf("container %s cannot be made: %s", c.Name, termsafe.Line(waiting.Message))
	}
	return nil
}

func (w *containerWait) explainMissingImage(c core.ContainerStatus) error {
	message := termsafe.Line(c.State.Waiting.Message)
	if c.Name == helperName || c.Name == linkName {
		return fmt.Errorf("the cluster cannot get the helper image %s; set PADDOCK_K8S_HELPER_IMAGE to a BusyBox that it can (%s)",
			w.sandbox.run.HelperImage, message)
	}
	return w.sandbox.refuse(w.pod.key+".image",
		"the cluster cannot get %s; check the name, push it to a registry, or give imagePullSecrets (%s)", c.Image, message)
}

// checkEvents tells the user why the pod is slow. It returns an error if the node lacks the pod's runtime.
func (w *containerWait) checkEvents(ctx context.Context) error {
	event := w.sandbox.run.lastEvent(ctx, w.pod.GetName())
	if event == nil {
		return nil
	}
	w.lastMessage = termsafe.Line(event.Message)
	// The event's reason, FailedCreatePodSandBox, also covers failures that pass.
	if containsAny(event.Message, "no runtime for", "failed to get sandbox runtime") {
		return fmt.Errorf("its node lacks the runtime (%s); %s", w.lastMessage, runtimeFix)
	}
	if event.Reason == "Pulling" || event.Type == core.EventTypeWarning {
		w.sandbox.notify(backend.Notice{Kind: backend.Progress, Text: "starting " + w.pod.title + ": " + w.lastMessage})
	}
	return nil
}

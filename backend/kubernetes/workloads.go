package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// runHooks creates each hook in turn, and waits for it.
func (s *sandbox) runHooks(ctx context.Context, hooks []*object) error {
	for _, o := range hooks {
		if err := s.createAll(ctx, []*object{o}, nil); err != nil {
			return err
		}
		if err := s.awaitHook(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// finishInstall waits, as Helm does, for the workloads that templates made, and runs the post-install hooks.
func (s *sandbox) finishInstall(ctx context.Context) error {
	for _, o := range s.resources {
		if err := s.awaitReady(ctx, o); err != nil {
			return err
		}
	}
	for name, b := range s.boxes {
		if s.spec.Cluster.Chart == "" && s.spec.Cluster.Pods[name].Container["readinessProbe"] == nil {
			continue // Paddock runs this box's probes itself
		}
		if err := s.awaitReady(ctx, b.object); err != nil {
			return err
		}
	}
	return s.runHooks(ctx, s.postInstall)
}

func isLongRunning(o *object) bool {
	return slices.Contains([]string{"pods", "deployments", "statefulsets"}, o.resource())
}

// awaitReady waits for a long-running workload to be ready. Other objects need no wait.
func (s *sandbox) awaitReady(ctx context.Context, o *object) error {
	if !isLongRunning(o) {
		return nil
	}
	return s.awaitWorkload(ctx, o, func(w *workload) bool { return w.is("Ready") || w.isComplete() })
}

// awaitHook waits for a hook that runs pods to complete. Other objects need no wait.
func (s *sandbox) awaitHook(ctx context.Context, o *object) error {
	if !isLongRunning(o) && o.resource() != "jobs" {
		return nil
	}
	return s.awaitWorkload(ctx, o, (*workload).isComplete)
}

// A workload has the fields that show the progress of a pod, a Job, a Deployment or a StatefulSet.
type workload struct {
	Spec   struct{ Replicas *int }
	Status struct {
		Phase         string
		ReadyReplicas int
		Conditions    []workloadCondition
	}
}

type workloadCondition struct{ Type, Status string }

// is reports whether the workload has this phase or condition.
func (w *workload) is(name string) bool {
	return w.Status.Phase == name || slices.Contains(w.Status.Conditions, workloadCondition{Type: name, Status: "True"})
}

// isComplete reports whether the workload has succeeded or, if it has replicas, whether all of them are ready.
func (w *workload) isComplete() bool {
	return w.is("Succeeded") || w.is("Complete") || (w.Spec.Replicas != nil && w.Status.ReadyReplicas >= *w.Spec.Replicas)
}

func (s *sandbox) awaitWorkload(ctx context.Context, o *object, done func(*workload) bool) error {
	start := time.Now()
	for {
		var w workload
		if err := s.run.get(ctx, o, &w); err != nil {
			return err
		}
		waited := time.Since(start)
		switch {
		case done(&w):
			return nil
		case w.is("Failed"):
			return fmt.Errorf("%s failed", o)
		case waited > s.run.StartTime:
			return fmt.Errorf("%s is not ready after %s; INSPECT_HELM_TIMEOUT sets that limit", o, s.run.StartTime)
		}
		// The pause grows with the wait, so that polling adds about a tenth to it at most.
		pause := min(max(waited/10, 200*time.Millisecond), pollInterval)
		if err := sleepAbout(ctx, pause); err != nil {
			return err
		}
	}
}

// removeWithPods removes an object. If the object may run pods, it waits until they are gone.
func (c *cluster) removeWithPods(ctx context.Context, o *object) error {
	mayRunPods := o.resource() == "pods" || containsAny(o.collection, "/apis/apps/", "/apis/batch/")
	if !mayRunPods {
		_, err := c.remove(ctx, o, meta.DeletePropagationBackground)
		return err
	}
	gone, err := c.remove(ctx, o, meta.DeletePropagationForeground)
	if err != nil {
		return err
	}
	for !gone {
		if err := sleepAbout(ctx, 500*time.Millisecond); err != nil {
			return fmt.Errorf("%s in %s has not stopped: %w", o, c, err)
		}
		gone = c.isGone(ctx, o)
	}
	return nil
}

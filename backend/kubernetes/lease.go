package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"paddock/internal/run/state"
)

// A lease is a Job that runs no pod, and owns all that a run creates. The run keeps
// extending the Job's deadline. Once the deadline passes, the cluster itself deletes
// the Job and what it owns, and no agent can prevent that.
type lease struct {
	*cluster
	runID string

	// lock guards the fields below, and is held during requests. It is a channel so that a wait for it can be cancelled.
	lock       chan struct{}
	job        *object // nil before the first, and after one has expired
	generation int     // how many Jobs have been created
	// created and renewed are by the wall clock, which goes on while a laptop sleeps.
	created, renewed time.Time
}

func newLease(c *cluster, runID string) *lease {
	return &lease{cluster: c, runID: runID, lock: make(chan struct{}, 1)}
}

// wallClock returns the time without its monotonic reading.
func wallClock() time.Time { return time.Now().Round(0) }

// ownerReference returns the owner for a new object. If the Job has expired, it creates another.
func (l *lease) ownerReference(ctx context.Context) (meta.OwnerReference, error) {
	select {
	case l.lock <- struct{}{}:
		defer func() { <-l.lock }()
	case <-ctx.Done():
		return meta.OwnerReference{}, context.Cause(ctx)
	}
	if l.job != nil && time.Since(l.renewed) > l.Lease/2 {
		if err := l.renewLocked(ctx); err != nil {
			return meta.OwnerReference{}, err
		}
	}
	if l.job == nil {
		if err := l.createJobLocked(ctx); err != nil {
			return meta.OwnerReference{}, fmt.Errorf("creating the run's lease in %s: %w", l.cluster, err)
		}
	}
	return meta.OwnerReference{
		APIVersion:         "batch/v1",
		Kind:               "Job",
		Name:               l.job.GetName(),
		UID:                l.job.GetUID(),
		BlockOwnerDeletion: new(true),
	}, nil
}

func (l *lease) createJobLocked(ctx context.Context) error {
	job := &object{collection: l.collection("batch/v1", "jobs"), manifest: &batch.Job{
		ObjectMeta: meta.ObjectMeta{
			Name:   fmt.Sprintf("paddock-%s-%d", l.runID, l.generation),
			Labels: merged(l.leaseLabels, map[string]string{runLabel: l.runID}),
		},
		Spec: batch.JobSpec{
			Parallelism:             new(int32(0)),
			Completions:             new(int32(1)),
			TTLSecondsAfterFinished: new(int32(0)),
			ActiveDeadlineSeconds:   new(int64(l.Lease.Seconds())),
			Template: core.PodTemplateSpec{Spec: core.PodSpec{
				RestartPolicy:                core.RestartPolicyNever,
				AutomountServiceAccountToken: new(false),
				Containers:                   []core.Container{l.helperContainer("never", "true")},
			}},
		},
	}}
	now := wallClock()
	created, err := l.create(ctx, job)
	if err != nil {
		return err
	}
	job.SetUID(created.UID)
	l.job = job
	l.generation++
	l.created = now
	l.renewed = now
	return nil
}

// renewLocked moves the Job's deadline to one lease from now. It forgets a Job that has expired or been deleted.
func (l *lease) renewLocked(ctx context.Context) error {
	now := wallClock()
	deadline := now.Sub(l.created) + l.Lease // Kubernetes counts from the Job's start
	patch := fmt.Appendf(nil, `{"spec": {"activeDeadlineSeconds": %d}}`, int64(deadline.Seconds()))
	var job batch.Job
	err := l.read(ctx, l.client.Patch(types.MergePatchType).AbsPath(l.job.collection, l.job.GetName()).Body(patch), &job)
	if apierrors.IsNotFound(err) || job.DeletionTimestamp != nil || slices.ContainsFunc(job.Status.Conditions, isJobFailure) {
		l.job = nil
		return nil
	}
	if err != nil {
		return err
	}
	l.renewed = now
	return nil
}

func isJobFailure(c batch.JobCondition) bool {
	return c.Status == core.ConditionTrue && (c.Type == batch.JobFailed || c.Type == batch.JobFailureTarget)
}

// keepAlive renews the lease until ctx ends. The age of the run's record shows when it last tried.
func (l *lease) keepAlive(ctx context.Context, dir state.RecordDir, recordName string) {
	for sleepAbout(ctx, l.Lease/5) == nil {
		dir.Touch(recordName)
		l.lock <- struct{}{}
		if l.job != nil {
			_ = l.renewLocked(ctx) // there are more attempts before the lease runs out
		}
		<-l.lock
	}
}

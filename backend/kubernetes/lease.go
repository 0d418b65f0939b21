package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A lease is a Job that runs no pod, and owns all that a run makes. The run keeps
// moving its deadline. Once that passes, the cluster itself deletes the Job and
// what it owns, and no agent has a say in that.
type lease struct {
	*cluster
	run string

	turn    chan struct{} // held for a request
	job     *object       // nil until there is one
	jobs    int
	begun   time.Time // by the wall clock, which goes on while a laptop sleeps
	renewed time.Time
}

// owner returns the reference for a new object. If the lease ran out, it begins another.
func (l *lease) owner(ctx context.Context) (meta.OwnerReference, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return meta.OwnerReference{}, context.Cause(ctx)
	}
	if l.job != nil && time.Since(l.renewed) > l.Lease/2 {
		if err := l.renew(ctx); err != nil {
			return meta.OwnerReference{}, err
		}
	}
	if l.job == nil {
		if err := l.begin(ctx); err != nil {
			return meta.OwnerReference{}, fmt.Errorf("creating the run's lease in %s: %w", l.cluster, err)
		}
	}
	return meta.OwnerReference{APIVersion: "batch/v1", Kind: "Job", Name: l.job.GetName(), UID: l.job.GetUID(), BlockOwnerDeletion: new(true)}, nil
}

func (l *lease) begin(ctx context.Context) error {
	job := &object{collection: l.collection("batch/v1", "jobs"), manifest: &batch.Job{
		ObjectMeta: meta.ObjectMeta{Name: fmt.Sprintf("paddock-%s-%d", l.run, l.jobs), Labels: merged(l.leaseLabels, map[string]string{runLabel: l.run})},
		Spec: batch.JobSpec{
			Parallelism: new(int32(0)), Completions: new(int32(1)), TTLSecondsAfterFinished: new(int32(0)), ActiveDeadlineSeconds: new(int64(l.Lease.Seconds())),
			Template: core.PodTemplateSpec{Spec: core.PodSpec{
				RestartPolicy: core.RestartPolicyNever, AutomountServiceAccountToken: new(false),
				Containers: []core.Container{l.helper("never", "true")},
			}},
		},
	}}
	begun := time.Now().Round(0)
	made, err := l.create(ctx, job)
	if err == nil {
		job.SetUID(made.UID)
		l.job, l.jobs, l.begun, l.renewed = job, l.jobs+1, begun, begun
	}
	return err
}

func (l *lease) renew(ctx context.Context) error {
	now := time.Now().Round(0)
	patch := fmt.Appendf(nil, `{"spec": {"activeDeadlineSeconds": %d}}`, int64((now.Sub(l.begun) + l.Lease).Seconds()))
	var job batch.Job
	err := l.read(ctx, l.client.Patch(types.MergePatchType).AbsPath(l.job.collection, l.job.GetName()).Body(patch), &job)
	if apierrors.IsNotFound(err) || job.DeletionTimestamp != nil || slices.ContainsFunc(job.Status.Conditions, failed) {
		l.job = nil
		return nil
	} else if err == nil {
		l.renewed = now
	}
	return err
}

func failed(c batch.JobCondition) bool {
	return c.Status == core.ConditionTrue && (c.Type == batch.JobFailed || c.Type == batch.JobFailureTarget)
}

// keep renews the lease until ctx ends. The run's record shows when it last tried.
func (l *lease) keep(ctx context.Context, record string) {
	for sleep(ctx, l.Lease/5) {
		_ = os.Chtimes(record, time.Time{}, time.Now())
		l.turn <- struct{}{}
		if l.job != nil {
			_ = l.renew(ctx) // there are more tries before it runs out
		}
		<-l.turn
	}
}

// sweep removes a run's leases, and waits until they and all that they own are gone.
func (c *cluster) sweep(ctx context.Context, run string) error {
	jobs, pods, mark := c.collection("batch/v1", "jobs"), c.collection("v1", "pods"), runLabel+"="+run
	// The cluster's collector would get to the pods too, but slowly.
	_, err := c.send(ctx, c.client.Delete().AbsPath(pods).Param("labelSelector", mark))
	if err == nil {
		_, err = c.send(ctx, c.client.Delete().AbsPath(jobs).Param("labelSelector", mark).Param("propagationPolicy", string(meta.DeletePropagationForeground)))
	}
	for _, collection := range []string{pods, jobs} {
		for pause := 20 * time.Millisecond; err == nil; pause = min(2*pause, time.Second) {
			var left meta.PartialObjectMetadataList
			if err = c.read(ctx, c.client.Get().AbsPath(collection).Param("labelSelector", mark).Param("limit", "1"), &left); len(left.Items) == 0 {
				break
			} else if !sleep(ctx, pause) {
				err = errors.New((&object{manifest: &left.Items[0], collection: collection}).String() + " is still there")
			}
		}
	}
	if err != nil {
		return fmt.Errorf("in %s: %w", c, err)
	}
	return nil
}

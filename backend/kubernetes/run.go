package kubernetes

import (
	"context"
	"fmt"
	"sync"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"paddock/backend"
	"paddock/internal/util/once"
)

type runKey struct {
	id      string
	cluster *cluster
}

// A run is what one owner's sandboxes share in one cluster.
type run struct {
	*cluster
	id    string
	lease *lease
	pods  sync.Map // of *pod, by name
	steps once.Map[struct{}]

	// background is the context of the workers. Sweep cancels it.
	background context.Context
	cancel     context.CancelFunc
	workers    sync.WaitGroup
}

// run returns the owner's run in a cluster, ready for sandboxes.
func (k *kubernetes) run(ctx context.Context, c *cluster, owner backend.Owner) (*run, error) {
	key := runKey{owner.Run, c}
	k.mu.Lock()
	r := k.runs[key]
	if r == nil {
		r = &run{cluster: c, id: owner.Run, lease: newLease(c, owner.Run)}
		r.background, r.cancel = context.WithCancel(withoutLogging(context.Background()))
		k.runs[key] = r
	}
	k.mu.Unlock()
	return r, r.once(ctx, "start", func() error { return r.start(ctx, owner.Dir) })
}

// once calls do unless the named step has already succeeded in this run.
func (r *run) once(ctx context.Context, step string, do func() error) error {
	_, err := r.steps.Get(ctx, step, func() (struct{}, error) { return struct{}{}, do() })
	return err
}

// start prepares the namespace, records the run in dir, and starts its workers.
func (r *run) start(ctx context.Context, dir string) error {
	if r.createNamespace {
		namespace := &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: r.namespace}}
		_, err := r.create(ctx, &object{manifest: namespace, collection: "/api/v1/namespaces"})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	err := r.ensureDefaultDeny(ctx)
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no %s; create it, or set INSPECT_HELM_CREATE_NAMESPACE=true", r.cluster)
	}
	if err != nil {
		return err
	}
	recordFile, err := r.writeRecord(dir)
	if err != nil {
		return err
	}
	r.workers.Go(func() { r.lease.keepAlive(r.background, recordFile) })
	r.workers.Go(r.watchPods)
	return nil
}

// stopRuns forgets an owner's runs, ends their workers, and returns them.
func (k *kubernetes) stopRuns(id string) []*run {
	var stopped []*run
	k.mu.Lock()
	for key, r := range k.runs {
		if key.id == id {
			stopped = append(stopped, r)
			delete(k.runs, key)
		}
	}
	k.mu.Unlock()
	for _, r := range stopped {
		r.cancel()
		r.workers.Wait()
	}
	return stopped
}

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// watch follows all of the run's pods with one request, until the run ends.
func (r *run) watch() {
	tell := func(seen any, gone bool) {
		if missed, ok := seen.(cache.DeletedFinalStateUnknown); ok {
			seen = missed.Obj
		}
		if state, ok := seen.(*core.Pod); ok {
			if p, ok := r.pods.Load(state.Name); ok {
				p.(*pod).update(state, gone)
			}
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType:    new(core.Pod),
		ListerWatcher: cache.NewFilteredListWatchFromClient(r.client, "pods", r.namespace, func(o *meta.ListOptions) { o.LabelSelector = runLabel + "=" + r.id }),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(seen any) { tell(seen, false) }, UpdateFunc: func(_, seen any) { tell(seen, false) }, DeleteFunc: func(seen any) { tell(seen, true) },
		},
		Transform: func(seen any) (any, error) {
			if p, ok := seen.(*core.Pod); ok {
				p.ManagedFields, p.Annotations, p.Spec = nil, nil, core.PodSpec{NodeName: p.Spec.NodeName}
			}
			return seen, nil
		},
	})
	informer.RunWithContext(r.life)
}

// A pod is one that has been asked for, and the latest that is known of it.
type pod struct {
	*object
	run *run
	// what names it to the user, as in "service web".
	what string

	mu      sync.Mutex
	state   *core.Pod
	gone    bool
	changed chan struct{} // closed and replaced at each change
}

// track returns nil if another sandbox of the run has a pod of that name.
func (r *run) track(o *object, what string) *pod {
	p := &pod{object: o, run: r, what: what, state: new(core.Pod), changed: make(chan struct{})}
	if _, taken := r.pods.LoadOrStore(o.GetName(), p); taken {
		return nil
	}
	return p
}

func (p *pod) update(state *core.Pod, gone bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state.UID != "" && state.UID != p.state.UID {
		gone = true // another has taken its name
	} else if !p.gone {
		p.state = state
	}
	p.gone = p.gone || gone
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *pod) latest() (state *core.Pod, gone bool, changed <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state, p.gone, p.changed
}

// refresh finds a removal that the watch missed: while it is cut off, a pod can come and go unseen.
func (p *pod) refresh(ctx context.Context) {
	if state, _, _ := p.latest(); state.UID == "" && p.run.curiosity.Allow() && apierrors.IsNotFound(p.run.get(ctx, p.object, new(struct{}))) {
		p.update(state, true)
	}
}

// lookTime is how often a wait looks further than the watch.
const lookTime = 5 * time.Second

// await calls done at each change of the pod, until it says so or fails. It also
// calls it every lookTime, with slow set, for checks that cost a request.
func (p *pod) await(ctx context.Context, done func(state *core.Pod, gone, slow bool) (bool, error)) error {
	look := time.NewTicker(lookTime)
	defer look.Stop()
	for slow := false; ; {
		state, gone, changed := p.latest()
		if ok, err := done(state, gone, slow); ok || err != nil {
			return err
		}
		select {
		case <-changed:
			slow = false
		case <-look.C:
			slow = true
			p.refresh(ctx)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// removePods deletes pods, and waits until their processes have ended. It never
// forces that: a pod that the cluster has forgotten is under no policy.
func (r *run) removePods(ctx context.Context, pods []*pod) (err error) {
	var leaving []*pod
	for _, p := range pods {
		if gone, failure := r.remove(ctx, p.object, meta.DeletePropagationBackground); failure != nil {
			err = errors.Join(err, failure)
		} else if !gone {
			leaving = append(leaving, p)
		}
	}
	for _, p := range leaving {
		if failure := p.await(ctx, func(_ *core.Pod, gone, _ bool) (bool, error) { return gone, nil }); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s in %s has not stopped: %w", p.object, r.cluster, failure))
		}
	}
	for _, p := range pods {
		if err == nil {
			r.pods.CompareAndDelete(p.GetName(), p)
		}
	}
	return err
}

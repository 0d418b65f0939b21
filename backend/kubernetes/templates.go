package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"paddock/internal/config/helm"
	"paddock/internal/gateway/topology"
	"paddock/spec"
)

const templatesKey = "additionalResources"

func blank(version, kind string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": version, "kind": kind}}
}

// render returns the objects of a user's chart or of additionalResources, and all that is wrong with them.
func (p *plan) render(ctx context.Context, release string) (*helm.Release, map[*unstructured.Unstructured]*object, error) {
	key := templatesKey
	if p.spec.Cluster.Chart != "" {
		key = ""
	}
	r, err := helm.Render(ctx, &p.spec.Cluster, release, p.cluster.namespace, p.cluster.config)
	if err != nil {
		return nil, nil, p.refuse(key, "%v", err)
	}
	located := map[*unstructured.Unstructured]*object{}
	var problems []spec.Problem
	for _, m := range slices.Concat(r.Before, r.Objects, r.After) {
		collection, err := p.cluster.locate(ctx, m)
		if _, wrong := errors.AsType[kindError](err); wrong {
			problems = append(problems, p.spec.Origin.Problem(key, "%v", err))
		} else if err != nil {
			return nil, nil, err
		}
		located[m] = &object{m, collection, key}
	}
	return r, located, p.spec.Origin.Refuse(problems...)
}

// tryTemplates finds their faults before anything starts, and whether they may open the network.
func (p *plan) tryTemplates(ctx context.Context) error {
	r, _, err := p.render(ctx, "paddock")
	if err != nil {
		return err
	}
	p.open = p.spec.Cluster.Chart != "" || r.OpensNetwork()
	if p.open && len(topology.Gated(p.spec)) > 0 {
		return p.refuse(templatesKey, "a policy here has egress rules, which would pass by the allowlist; move them to allowDomains or allowCIDR")
	}
	return nil
}

func (s *sandbox) layTemplates(ctx context.Context, l *layout) error {
	r, located, err := s.render(ctx, s.id)
	if err != nil {
		return err
	}
	for to, manifests := range map[*[]*object][]*unstructured.Unstructured{&l.before: r.Before, &l.supports: r.Objects, &l.after: r.After} {
		for _, m := range manifests {
			*to = append(*to, located[m])
		}
	}
	for name, p := range r.Pods {
		if s.spec.Box(name) == nil {
			continue
		}
		settle(p)
		main := &p.Spec.Containers[0]
		s.hold(p, main)
		l.boxes[name] = s.blueprint(p, "service "+name, s.spec.Box(name))
		l.boxes[name].container = main.Name
	}
	if len(l.boxes) != len(s.spec.Boxes) {
		return s.refuse("", "the chart's sandbox pods differ from one release to the next; give them fixed inspect/service labels")
	}
	return nil
}

// createAccount makes the service account that a spec asks for, once for all of the run's samples.
func (s *sandbox) createAccount(ctx context.Context) error {
	name := s.spec.Cluster.Account
	if name == "" {
		return nil
	}
	return s.run.once(ctx, "account "+name, func() error {
		owner, err := s.run.lease.owner(ctx)
		if err != nil {
			return err
		}
		account := &core.ServiceAccount{ObjectMeta: s.metadata("")}
		account.Name, account.Labels, account.OwnerReferences = name, map[string]string{runLabel: s.run.id}, []meta.OwnerReference{owner}
		if _, err = s.run.create(ctx, &object{account, s.run.collection("v1", "serviceaccounts"), ""}); apierrors.IsAlreadyExists(err) {
			return s.refuse("serviceAccountCreate", "the service account %s exists already, and may be another run's; set this to false to use it", name)
		}
		return err
	})
}

// runHooks makes each object in turn, and waits for one that is a Job or a pod to finish.
func (s *sandbox) runHooks(ctx context.Context, hooks []*object) error {
	for _, o := range hooks {
		if err := s.assemble(ctx, []*object{o}, nil); err != nil {
			return err
		} else if err := s.awaitObject(ctx, o, true); err != nil {
			return err
		}
	}
	return nil
}

// finish waits, as Helm does, for the workloads that templates made, and runs the last hooks.
func (s *sandbox) finish(ctx context.Context) error {
	for _, o := range s.supports {
		if err := s.awaitObject(ctx, o, false); err != nil {
			return err
		}
	}
	for name, b := range s.boxes {
		if s.spec.Cluster.Chart == "" && s.spec.Cluster.Pods[name].Container["readinessProbe"] == nil {
			continue // its probes are Paddock's to run
		} else if err := s.awaitObject(ctx, b.object, false); err != nil {
			return err
		}
	}
	return s.runHooks(ctx, s.after)
}

// awaitObject waits for a workload to be ready or, if it is a hook, to have succeeded.
func (s *sandbox) awaitObject(ctx context.Context, o *object, hook bool) error {
	kind, _, _ := strings.Cut(o.String(), "/")
	if !slices.Contains([]string{"pods", "deployments", "statefulsets"}, kind) && (kind != "jobs" || !hook) {
		return nil
	}
	for begun := time.Now(); ; {
		var seen struct {
			Spec   struct{ Replicas *int }
			Status struct {
				Phase         string
				ReadyReplicas int
				Conditions    []struct{ Type, Status string }
			}
		}
		if err := s.run.get(ctx, o, &seen); err != nil {
			return err
		}
		is := func(condition string) bool {
			return seen.Status.Phase == condition || slices.Contains(seen.Status.Conditions, struct{ Type, Status string }{condition, "True"})
		}
		switch {
		case is("Succeeded"), is("Complete"), is("Ready") && !hook, seen.Spec.Replicas != nil && seen.Status.ReadyReplicas >= *seen.Spec.Replicas:
			return nil
		case is("Failed"):
			return fmt.Errorf("%s failed", o)
		case time.Since(begun) > s.run.StartTime:
			return fmt.Errorf("%s is not ready after %s; INSPECT_HELM_TIMEOUT sets that limit", o, s.run.StartTime)
		case !sleep(ctx, min(max(time.Since(begun)/10, 200*time.Millisecond), lookTime)):
			return context.Cause(ctx)
		}
	}
}

// removeWhole removes an object. For one that may run pods, it waits until they are gone.
func (c *cluster) removeWhole(ctx context.Context, o *object) error {
	if !containsAny(o.collection, "/apis/apps/", "/apis/batch/") && !strings.HasSuffix(o.collection, "/pods") {
		_, err := c.remove(ctx, o, meta.DeletePropagationBackground)
		return err
	}
	gone, err := c.remove(ctx, o, meta.DeletePropagationForeground)
	for !gone && err == nil {
		if sleep(ctx, 500*time.Millisecond); ctx.Err() != nil {
			return fmt.Errorf("%s in %s has not stopped: %w", o, c, context.Cause(ctx))
		}
		gone = apierrors.IsNotFound(c.get(ctx, o, new(struct{})))
	}
	return err
}

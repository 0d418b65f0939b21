package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"paddock/backend"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// A sandbox makes all its pods at once, each held in its helper. So every address
// is known, and every policy shown to hold, before Start lets the first box run.
type sandbox struct {
	*plan
	run    *run
	id     string
	notify backend.Notify
	layout

	// objects and pods are what may exist.
	objects []*object
	pods    []*pod
	gateway *gateway
	started atomic.Int32
}

// A blueprint is a pod to make.
type blueprint struct {
	*object
	what string
	pod  *pod // once it is asked for

	// The rest is for a box.
	container string
	idle      bool
	// user and groups are who the guest must become, in a container that starts as root.
	user   string
	groups []string
	files  []file
}

func (p *plan) Create(ctx context.Context, owner backend.Owner, id string, notify backend.Notify) (backend.Sandbox, error) {
	r, err := p.backend.run(ctx, p.cluster, owner)
	if err != nil {
		return nil, err
	}
	s := &sandbox{plan: p, run: r, id: id, notify: notify}
	if err := s.create(ctx); err != nil {
		return nil, s.abandon(ctx, err)
	}
	return s, nil
}

// abandon removes what a start has made, and returns why that failed.
func (s *sandbox) abandon(ctx context.Context, why error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
	defer cancel()
	if err := s.Remove(ctx); err != nil {
		return errors.Join(why, err)
	}
	return why
}

// scratch returns a sandbox for a pod that Paddock needs for a moment.
func (s *sandbox) scratch(purpose string) *sandbox {
	return &sandbox{plan: s.plan, run: s.run, id: s.id + "-" + purpose, notify: s.notify}
}

func (s *sandbox) create(ctx context.Context) (err error) {
	if err := s.createAccount(ctx); err != nil {
		return err
	}
	var canary string
	if s.spec.Cluster.Chart == "" {
		if canary, err = s.findCanary(ctx); err != nil {
			return err
		}
	}
	identities, err := s.findIdentities(ctx)
	if err != nil {
		return err
	} else if s.layout, err = s.lay(ctx, identities); err != nil {
		return err
	} else if err := s.runHooks(ctx, s.before); err != nil {
		return err
	} else if err := s.assemble(ctx, s.supports, s.blueprints()); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, b := range s.blueprints() {
		group.Go(func() (err error) {
			switch {
			case b == s.gatewayPlace:
				err = s.launchGateway(ctx, b.pod)
			case canary != "":
				err = s.seal(ctx, b.pod, canary)
			default:
				err = s.equip(ctx, b.pod)
			}
			if _, refused := errors.AsType[*spec.Error](err); err == nil || refused {
				return err
			}
			return fmt.Errorf("starting %s: %w", b.what, err)
		})
	}
	return group.Wait()
}

// equip delivers the guest to a pod whose network is not Paddock's to vouch for.
func (s *sandbox) equip(ctx context.Context, p *pod) error {
	err := s.awaitContainer(ctx, p, helperName)
	if err == nil {
		_, err = p.deliver(ctx, "guest", "echo")
	}
	return err
}

// assemble makes the objects, and then the pods.
func (s *sandbox) assemble(ctx context.Context, objects []*object, pods []*blueprint) error {
	for _, o := range objects {
		if err := s.queue(ctx, func() error {
			refused, err := s.make(ctx, o)
			if !refused {
				s.objects = append(s.objects, o)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return s.schedule(ctx, pods)
}

const runtimeFix = "install gVisor, or opt out of it with runtimeClassName: CLUSTER_DEFAULT in a values file, " +
	"runtime: CLUSTER_DEFAULT in a compose file, or PADDOCK_K8S_RUNTIME_CLASS=CLUSTER_DEFAULT"

// make creates one of the sandbox's objects. Unless it was refused it may exist, even after an error.
func (s *sandbox) make(ctx context.Context, o *object) (refused bool, err error) {
	owner, err := s.run.lease.owner(ctx)
	if err != nil {
		return true, err
	}
	o.SetOwnerReferences([]meta.OwnerReference{owner})
	o.SetLabels(merged(o.GetLabels(), map[string]string{runLabel: s.run.id, sandboxLabel: s.id}))
	_, err = s.run.create(ctx, o)
	return s.judge(o, err)
}

// judge explains the cluster's answer to a creation.
func (s *sandbox) judge(o *object, err error) (refused bool, explained error) {
	_, forbidden := errors.AsType[*rightsError](err)
	switch quota := s.quotaRefusal(o, err); {
	case forbidden:
		return true, err
	case quota != nil:
		return true, quota
	case apierrors.IsAlreadyExists(err):
		return true, s.nameTaken(o)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "RuntimeClass"):
		return true, s.refuse(o.key+".runtime", "%s; %s", termsafe.Line(err.Error()), runtimeFix)
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), `container "`+linkName+`"`):
		return true, s.refuse("x-paddock.allow", "an allowlist needs NET_ADMIN for a container of Paddock's own; use a namespace that permits it (%s)", termsafe.Line(err.Error()))
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		return true, s.refuse(o.key, "the cluster refuses %s: %s", o, termsafe.Line(err.Error()))
	}
	return false, err
}

func (s *sandbox) nameTaken(o *object) error {
	return s.refuse(o.key, `%s exists already, so samples would share it; put {{ .Release.Name }} in its name`, o)
}

func (s *sandbox) Start(ctx context.Context, name string) (backend.Box, error) {
	b := s.boxes[name]
	archive, err := s.furnish(s.spec.Box(name), b)
	if err != nil {
		return nil, err
	} else if err := b.pod.release(ctx, archive); err != nil {
		return nil, err
	} else if err := s.awaitContainer(ctx, b.pod, b.container); err != nil {
		return nil, err
	}
	if int(s.started.Add(1)) == len(s.boxes) {
		if err := s.finish(ctx); err != nil {
			return nil, err
		}
	}
	started, err := b.open(ctx)
	if err != nil {
		return nil, err
	}
	return started, nil
}

// Remove takes the policies away last.
func (s *sandbox) Remove(ctx context.Context) error {
	if s.gateway != nil {
		s.gateway.close(ctx)
	}
	if err := s.run.removePods(ctx, s.pods); err != nil {
		return err
	}
	s.pods, s.gateway = nil, nil
	var err error
	for _, o := range slices.Backward(s.objects) {
		if err == nil || o.collection != s.run.policies() {
			err = errors.Join(err, s.run.removeWhole(ctx, o))
		}
	}
	return err
}

package kubernetes

import (
	"context"
	"errors"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"paddock/internal/config/helm"
	"paddock/internal/gateway/topology"
	"paddock/spec"
)

const (
	// templatesKey is where a values file has its templates.
	templatesKey = "additionalResources"
	// trialRelease is the release's name when templates are rendered only to be checked.
	trialRelease = "paddock"
)

func emptyManifest(apiVersion, kind string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind}}
}

// A rendering is a release, and its objects with their collections in the cluster.
type rendering struct {
	release                            *helm.Release
	preInstall, resources, postInstall []*object
}

// render renders a user's chart or additionalResources. Its error lists every object that the cluster cannot take.
func (p *plan) render(ctx context.Context, releaseName string) (*rendering, error) {
	key := templatesKey
	if p.spec.Cluster.Chart != "" {
		key = ""
	}
	release, err := helm.Render(ctx, &p.spec.Cluster, releaseName, p.cluster.namespace, p.cluster.config)
	if err != nil {
		return nil, p.refuse(key, "%v", err)
	}

	var problems []spec.Problem
	locate := func(manifests []*unstructured.Unstructured) (objects []*object, err error) {
		for _, m := range manifests {
			collection, err := p.cluster.collectionOf(ctx, m)
			if _, unusable := errors.AsType[kindError](err); unusable {
				problems = append(problems, p.spec.Origin.Problem(key, "%v", err))
			} else if err != nil {
				return nil, err
			}
			objects = append(objects, &object{manifest: m, collection: collection, key: key})
		}
		return objects, nil
	}
	r := &rendering{release: release}
	if r.preInstall, err = locate(release.PreInstall); err != nil {
		return nil, err
	}
	if r.resources, err = locate(release.Objects); err != nil {
		return nil, err
	}
	if r.postInstall, err = locate(release.PostInstall); err != nil {
		return nil, err
	}
	return r, p.spec.Origin.Refuse(problems...)
}

// checkTemplates finds the templates' problems before anything starts, and records whether they may open the network.
func (p *plan) checkTemplates(ctx context.Context) error {
	r, err := p.render(ctx, trialRelease)
	if err != nil {
		return err
	}
	p.online = p.spec.Cluster.Chart != "" || r.release.OpensNetwork()
	if p.online && len(topology.Gated(p.spec)) > 0 {
		return p.refuse(templatesKey, allowlistBypassMessage)
	}
	return nil
}

// addTemplates adds what the templates make for this sandbox to its layout.
func (s *sandbox) addTemplates(ctx context.Context, l *layout) error {
	r, err := s.render(ctx, s.id)
	if err != nil {
		return err
	}
	l.preInstall = r.preInstall
	l.resources = append(l.resources, r.resources...)
	l.postInstall = r.postInstall
	for name, p := range r.release.Pods {
		b := s.spec.Box(name)
		if b == nil {
			continue
		}
		applyCommonSettings(p)
		main := &p.Spec.Containers[0]
		s.addHelper(p, main)
		l.boxes[name] = s.newBlueprint(p, "service "+name, b)
		l.boxes[name].container = main.Name
	}
	if len(l.boxes) != len(s.spec.Boxes) {
		return s.refuse("", "the chart's sandbox pods differ from one release to the next; give them fixed inspect/service labels")
	}
	return nil
}

// createServiceAccount creates the service account that a spec asks for, once for all of the run's samples.
func (s *sandbox) createServiceAccount(ctx context.Context) error {
	name := s.spec.Cluster.Account
	if name == "" {
		return nil
	}
	return s.run.once(ctx, "account "+name, func() error {
		owner, err := s.run.lease.ownerReference(ctx)
		if err != nil {
			return err
		}
		account := &core.ServiceAccount{ObjectMeta: meta.ObjectMeta{
			Name:            name,
			Labels:          map[string]string{runLabel: s.run.id},
			Annotations:     s.spec.Cluster.Annotations,
			OwnerReferences: []meta.OwnerReference{owner},
		}}
		_, err = s.run.create(ctx, &object{manifest: account, collection: s.run.collection("v1", "serviceaccounts")})
		if apierrors.IsAlreadyExists(err) {
			return s.refuse("serviceAccountCreate",
				"the service account %s exists already, and may be another run's; set this to false to use it", name)
		}
		return err
	})
}

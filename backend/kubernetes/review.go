package kubernetes

import (
	"context"
	"slices"
	"strings"

	core "k8s.io/api/core/v1"

	"paddock/backend"
	"paddock/internal/config/helm"
	"paddock/internal/gateway/topology"
	"paddock/internal/isolation/finding"
	"paddock/spec"
)

// Review implements backend.Backend.
func (*kubernetes) Review(ctx context.Context, s *spec.Spec) backend.Review {
	r := backend.Review{Refused: unsupported(s)}
	reviewTemplates(ctx, s, &r)
	if hasOpenNetwork(s) {
		problem := s.Origin.Problem("networks", noInternetMessage+" under x-paddock.allow")
		r.Findings = append(r.Findings, finding.Ignored.Of("", problem))
	}
	for i := range s.Boxes {
		r.Findings = append(r.Findings, examineNativeFields(s, &s.Boxes[i])...)
	}
	return r
}

// reviewTemplates adds what follows from a chart, or from a values file's additionalResources.
func reviewTemplates(ctx context.Context, s *spec.Spec, r *backend.Review) {
	isChart := s.Cluster.Chart != ""
	var location spec.Problem
	if !isChart {
		location = s.Origin.Problem(templatesKey, "")
	}
	problem := func(message string) spec.Problem {
		return spec.Problem{Key: location.Key, Line: location.Line, Message: message}
	}

	release, err := helm.Render(ctx, &s.Cluster, trialRelease, "default", nil)
	switch {
	case err == nil:
		r.Findings = release.Examine(location)
		r.Online = isChart || release.OpensNetwork()
		if !isChart && r.Online && len(topology.Gated(s)) > 0 {
			r.Refused = append(r.Refused, problem(allowlistBypassMessage))
		}
	case slices.ContainsFunc(s.Cluster.Resources, func(template string) bool { return strings.Contains(template, "lookup") }):
		unknown := problem("the templates look objects up, so only a cluster can say what they make")
		r.Findings = append(r.Findings, finding.ExtraResource.Of("", unknown))
		r.Online = true
	default:
		r.Refused = append(r.Refused, problem(err.Error()))
	}
	if r.Online {
		r.Findings = append(r.Findings, finding.OpenNetwork.Of("", problem(ratedOpenMessage+"; use a values file, with allowDomains")))
	}
}

// examineNativeFields returns the findings about what a spec states in Kubernetes's own terms.
// It decodes those fields as a start does, which sees more keys and spellings than the loaders do.
func examineNativeFields(s *spec.Spec, b *spec.Box) []spec.Finding {
	native := s.Cluster.Pods[b.Name]
	pod := core.PodSpec{AutomountServiceAccountToken: new(false), Containers: make([]core.Container, 1)}
	// unsupported reports what cannot be decoded.
	_ = overlay(native.Container, &pod.Containers[0])
	_ = overlay(native.Spec, &pod)
	pod.RuntimeClassName = chooseRuntimeClass(s, b, clusterDefault) // a review reads no setting

	findings := helm.ExaminePod(&pod)
	for i := range findings {
		f := &findings[i]
		location := s.Origin.Problem(keyOfField(s, b, f.Key), "")
		f.Box = b.Name
		f.Key = location.Key
		f.Line = location.Line
	}
	return findings
}

// keyOfField returns the key under which the spec's file states a field of a box's pod.
func keyOfField(s *spec.Spec, b *spec.Box, field string) string {
	candidates := []string{b.Key("x-inspect_k8s_sandbox." + field), b.Key("x-k8s." + field)}
	if field != "volumes" { // at the top of a file, that key means something else
		candidates = append(candidates, field)
	}
	if field == "automountServiceAccountToken" {
		candidates = append(candidates, "x-inspect_k8s_sandbox.automount_service_account_token", "x-k8s.automount_service_account_token")
	}
	for _, key := range candidates {
		if s.Origin.Lines[key] > 0 {
			return key
		}
	}
	return b.Key(field)
}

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

func (*kubernetes) Review(ctx context.Context, s *spec.Spec) backend.Review {
	r := backend.Review{Refused: refusals(s)}
	at := s.Origin.Problem(templatesKey, "")
	if s.Cluster.Chart != "" {
		at = spec.Problem{}
	}
	say := func(message string) spec.Problem { return spec.Problem{Key: at.Key, Line: at.Line, Message: message} }
	switch release, err := helm.Render(ctx, &s.Cluster, "paddock", "default", nil); {
	case err == nil:
		r.Findings, r.Online = release.Examine(at), s.Cluster.Chart != "" || release.OpensNetwork()
		if s.Cluster.Chart == "" && r.Online && len(topology.Gated(s)) > 0 {
			r.Refused = append(r.Refused, say("a policy here has egress rules, which would pass by the allowlist; move them to allowDomains or allowCIDR"))
		}
	case slices.ContainsFunc(s.Cluster.Resources, func(text string) bool { return strings.Contains(text, "lookup") }):
		r.Findings, r.Online = append(r.Findings, finding.ExtraResource.Of("", say("the templates look objects up, so only a cluster can say what they make"))), true
	default:
		r.Refused = append(r.Refused, say(err.Error()))
	}
	if r.Online {
		r.Findings = append(r.Findings, finding.OpenNetwork.Of("", say("a chart or policy of your own decides what the boxes can reach, so Paddock rates their network N0; use a values file, with allowDomains")))
	}
	if slices.ContainsFunc(s.Networks, func(n spec.Network) bool { return n.Open }) {
		r.Findings = append(r.Findings, finding.Ignored.Of("", s.Origin.Problem("networks", "on Kubernetes no network leads to the internet; list what the boxes need under x-paddock.allow")))
	}
	for i := range s.Boxes {
		r.Findings = append(r.Findings, examineNative(s, &s.Boxes[i])...)
	}
	return r
}

// examineNative reads what a file lays over a box's pod just as a start does,
// which sees more keys and spellings than the loaders do.
func examineNative(s *spec.Spec, b *spec.Box) []spec.Finding {
	native := s.Cluster.Pods[b.Name]
	pod := core.PodSpec{AutomountServiceAccountToken: new(false), Containers: make([]core.Container, 1)}
	if s.Cluster.Values == nil {
		pod.RuntimeClassName = new(b.Security.Runtime)
	}
	_, _ = overlay(native.Container, &pod.Containers[0]), overlay(native.Spec, &pod) // refusals has tried them
	found := helm.ExaminePod(&pod)
	for i := range found {
		f := &found[i]
		keys := []string{b.Key("x-inspect_k8s_sandbox." + f.Key), b.Key("x-k8s." + f.Key), f.Key}
		if f.Key == "automountServiceAccountToken" {
			keys = append(keys, "x-inspect_k8s_sandbox.automount_service_account_token", "x-k8s.automount_service_account_token")
		}
		at := s.Origin.Problem(b.Key(f.Key), "")
		if i := slices.IndexFunc(keys, func(key string) bool { return s.Origin.Lines[key] > 0 && key != "volumes" }); i >= 0 {
			at = s.Origin.Problem(keys[i], "")
		}
		f.Box, f.Key, f.Line = b.Name, at.Key, at.Line
	}
	return found
}

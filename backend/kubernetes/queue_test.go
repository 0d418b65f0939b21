package kubernetes

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock"
	"paddock/spec"
)

func (s *site) quota(hard string) {
	s.kubectl("", "create", "quota", "small", "--hard="+hard)
}

func TestASandboxWaitsForQuotaAndBlocksNoOther(t *testing.T) {
	s := parallelSite(t)
	s.quota("pods=2")
	run := s.run()
	first := s.open(run, spec.ForImage(labImage))
	pair := s.opening(run, composed(t, "services: {default: *box, other: *box}"))
	s.hears("waiting for quota small")
	small := s.open(run, spec.ForImage(labImage))
	want(t, "the pair has started", len(pair), 0)
	must(t, first.Close())
	must(t, small.Close())
	must(t, <-pair)
}

func TestAQuotaThatIsTooSmallFails(t *testing.T) {
	s := parallelSite(t)
	s.quota("limits.memory=3Gi")
	_, err := s.try(s.run(), composed(t, "services: {default: *box, other: *box}"))
	contains(t, as[*spec.Error](t, err), "limits.memory=4Gi", "allows 3Gi")
	eventually(t, "nothing is left", func() bool { return s.owned(sandboxLabel) == "" })
}

func TestASandboxWaitsForAFullNode(t *testing.T) {
	s := parallelSite(t)
	const slot = "paddock.test/slot"
	s.kubectl("", "patch", "node", "node", "--subresource=status", "-p", `{"status": {"capacity": {"`+slot+`": "1"}, "allocatable": {"`+slot+`": "1"}}}`)
	from := composed(t, "services: {default: {<<: *box, x-k8s: {resources: {limits: {"+slot+": 1}}}}}")
	run := s.run(func(s *settings) { s.autoscalerTime = time.Second })
	first := s.open(run, from)
	second := s.opening(run, from)
	s.hears("Insufficient " + slot)
	must(t, first.Close())
	must(t, <-second)
}

// The lab has no autoscaler. The test writes the event that one would, and labels the node.
func TestASandboxWaitsForAnAutoscaler(t *testing.T) {
	s := parallelSite(t)
	run := s.run(func(s *settings) { s.autoscalerTime = 12 * time.Second })
	s.open(run, spec.ForImage(labImage))
	from := valued(t, "services: {default: {image: IMAGE, nodeSelector: {"+s.namespace+": here}}}")
	done := s.opening(run, from)
	var pod string
	eventually(t, "a pending pod", func() bool {
		pod = s.kubectl("", "get", "pods", "--field-selector=spec.nodeName=", "-o", "jsonpath={.items[*].metadata.name}")
		return pod != ""
	})
	s.apply(`{apiVersion: v1, kind: Event, metadata: {name: scale}, reason: TriggeredScaleUp, involvedObject: {kind: Pod, namespace: ` + s.namespace + `, name: ` + pod + `}}`)
	s.hears("the autoscaler is adding one")
	time.Sleep(15 * time.Second)
	s.kubectl("", "label", "node", "node", s.namespace+"=here")
	must(t, <-done)
}

func TestEachLastingFaultHasItsOwnMessage(t *testing.T) {
	for name, c := range map[string]struct {
		values string
		change func(*settings)
		parts  []string
	}{
		"image":   {"image: localhost/missing:1, imagePullPolicy: Never", nil, []string{"values.yaml:1: services.web.image", "localhost/missing:1"}},
		"helper":  {"image: IMAGE", func(s *settings) { s.HelperImage = "Not An Image" }, []string{"PADDOCK_K8S_HELPER_IMAGE"}},
		"size":    {"image: IMAGE, resources: {requests: {memory: 9Ti}}", nil, []string{"service web", "can ever take", "Insufficient memory"}},
		"node":    {"image: IMAGE, nodeSelector: {pool: none}", nil, []string{"service web", "can ever take", "selector"}},
		"crash":   {"image: IMAGE, command: [sh, -c, 'echo last words; exit 3']", nil, []string{"service web", "code 3", "last words"}},
		"program": {"image: localhost/pause:lab, args: [x], workingDir: /busybox/below", nil, []string{"service web", "/busybox"}},
		"class":   {"image: IMAGE, runtimeClassName: absent", nil, []string{"services.web.runtimeClassName", `"absent" not found`, "CLUSTER_DEFAULT"}},
		"volume":  {"image: IMAGE, volumes: ['v:/v']}}\nvolumes: {v: {spec: {storageClassName: absent, accessModes: [ReadWriteMany], resources: {requests: {storage: 1}}}", nil, []string{"volumes.v", `"absent" not found`}},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallelSite(t)
			run := s.run(func(s *settings) {
				if s.autoscalerTime = time.Second; c.change != nil {
					c.change(s)
				}
			})
			_, err := s.try(run, valued(t, "services: {default: {image: IMAGE}, web: {"+c.values+"}}"))
			contains(t, err, c.parts...)
			eventually(t, "nothing is left", func() bool { return s.owned(sandboxLabel) == "" })
		})
	}
}

func TestACancelledStartLeavesNothing(t *testing.T) {
	s := parallelSite(t)
	run, from := s.run(), composed(t, "services: {default: *box, other: *box}\nx-paddock: {allow: []}")
	must(t, s.open(run, from).Close())
	cancelled := 0
	for wait := 5 * time.Millisecond; wait < 3*time.Second; wait *= 4 {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		sandbox, err := run.Open(ctx, from, paddock.OpenOptions{})
		if cancel(); err == nil {
			must(t, sandbox.Close())
		} else {
			cancelled++
		}
		want(t, "left", s.owned(sandboxLabel), "")
	}
	want(t, "any start was cancelled", cancelled > 0, true)
}

func TestAPodThatIsMadeAfterTheCancellingIsRemoved(t *testing.T) {
	s := parallelSite(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var slow, removed atomic.Bool
	run := s.run(tapped(func(r *http.Request) *http.Response {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/pods") && slow.Load() {
			cancel()
			time.Sleep(2 * time.Second)
		} else if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/pods/") && ctx.Err() != nil {
			removed.Store(s.owned(podLabel+"=default-0") != "")
		}
		return nil
	}))
	must(t, s.open(run, spec.ForImage(labImage)).Close())
	slow.Store(true)
	_, err := run.Open(ctx, spec.ForImage(labImage), paddock.OpenOptions{})
	want(t, "cancelled", errors.Is(err, context.Canceled), true)
	want(t, "the pod was made, and then removed", removed.Load(), true)
	want(t, "left", s.owned(sandboxLabel), "")
}

func TestBusy(t *testing.T) {
	for verdict, passes := range map[string]bool{
		"0/3 nodes are available: 3 Insufficient cpu. preemption: 0/3 nodes are available: 3 No preemption victims found for incoming pod.": true,
		"0/3 nodes are available: 3 Insufficient cpu. preemption: 0/3 nodes are available: 3 Preemption is not helpful for scheduling.":     false,
		"0/3 nodes are available: 3 Too many pods.": true,
		"0/1 nodes are available: 1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }. preemption: 1 Preemption is not helpful.": true,
		"0/1 nodes are available: 1 node(s) had untolerated taint {gpu: true}. preemption: 1 Preemption is not helpful for scheduling.":       false,
	} {
		want(t, verdict, busy(verdict), passes)
	}
}

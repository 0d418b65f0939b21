package values

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"paddock/spec"
)

// readyTime is how long the Kubernetes plugin waits by default. Until then, a
// readiness probe may fail any number of times.
const readyTime = 10 * time.Minute

// readProbes turns a readiness probe into a health check of Paddock's, which notices readiness sooner.
// A probe that Paddock cannot run itself is left to the kubelet.
func (t *translator) readProbes(b *spec.Box, service object) {
	container := t.Cluster.Pods[b.Name].Container
	service.CopyTo(container, "livenessProbe")
	t.offCluster(func() {
		service.Ignore("a box that stops is reported, since a restart would hide lost state", "livenessProbe")
		probe := service.Get("readinessProbe")
		if !probe.Stated() {
			return
		}
		refusedBefore := len(t.Origin.Refused)
		health := readReadiness(probe.Object())
		if len(t.Origin.Refused) > refusedBefore {
			service.CopyTo(container, "readinessProbe")
			return
		}
		b.Health = health
	})
}

func readReadiness(probe object) *spec.Health {
	seconds := func(name string) time.Duration {
		return time.Duration(probe.Get(name).Number(math.MaxInt32)) * time.Second
	}
	h := &spec.Health{
		Delay: seconds("initialDelaySeconds"), Interval: cmp.Or(seconds("periodSeconds"), 10*time.Second),
		Timeout: cmp.Or(seconds("timeoutSeconds"), time.Second), StartPeriod: readyTime, Retries: 1,
	}
	probe.Get("failureThreshold").Number(math.MaxInt32) // Only the type is checked; see readyTime.
	if successes := probe.Get("successThreshold"); successes.Number(math.MaxInt32) > 1 {
		successes.Note("ignored: one success is enough")
	}
	exec := probe.Get("exec").Object()
	tcp := probe.Get("tcpSocket").Object()
	http := probe.Get("httpGet").Object()
	switch {
	case exec.Stated():
		h.Command = exec.Get("command").Texts()
	case tcp.Stated():
		h.URL = fmt.Sprint("tcp://localhost:", tcp.Get("port").Port())
	case http.Stated():
		scheme := http.Get("scheme")
		name := strings.ToLower(cmp.Or(scheme.Text(), "HTTP"))
		if name != "http" && name != "https" {
			scheme.Refuse("this must be HTTP or HTTPS")
		}
		h.URL = fmt.Sprintf("%s://localhost:%d/%s", name, http.Get("port").Port(), strings.TrimPrefix(http.Get("path").Text(), "/"))
	}
	if h.Command == nil && h.URL == "" {
		probe.Refuse("a probe needs exec.command, tcpSocket or httpGet")
	}
	for _, o := range []object{exec, tcp, http, probe} {
		o.RefuseUnread(unknownKey)
	}
	return h
}

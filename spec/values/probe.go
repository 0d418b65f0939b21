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

// probes leaves to the kubelet what Paddock cannot check itself. Its own checks notice readiness sooner.
func (t *translator) probes(b *spec.Box, service object) {
	native := t.Cluster.Pods[b.Name].Container
	service.Pass("livenessProbe", native)
	t.offCluster(func() {
		service.Ignore("livenessProbe", "a box that stops is reported, since a restart would hide lost state")
		if probe, before := service.Get("readinessProbe"), len(t.Origin.Refused); probe.Stated() {
			if health := readiness(probe.Object()); len(t.Origin.Refused) == before {
				b.Health = health
			} else {
				service.Pass("readinessProbe", native)
			}
		}
	})
}

func readiness(probe object) *spec.Health {
	seconds := func(name string) time.Duration {
		return time.Duration(probe.Get(name).Number(math.MaxInt32)) * time.Second
	}
	h := &spec.Health{
		Delay: seconds("initialDelaySeconds"), Interval: cmp.Or(seconds("periodSeconds"), 10*time.Second),
		Timeout: cmp.Or(seconds("timeoutSeconds"), time.Second), StartPeriod: readyTime, Retries: 1,
	}
	probe.Get("failureThreshold").Number(math.MaxInt32)
	if successes := probe.Get("successThreshold"); successes.Number(math.MaxInt32) > 1 {
		successes.Note("ignored: one success is enough")
	}
	exec, tcp, http := probe.Get("exec").Object(), probe.Get("tcpSocket").Object(), probe.Get("httpGet").Object()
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
		o.Done(unknownKey)
	}
	return h
}

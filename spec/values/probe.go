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
	service.pass("livenessProbe", native)
	t.offCluster(func() {
		service.ignore("livenessProbe", "a box that stops is reported, since a restart would hide lost state")
		if probe, before := service.get("readinessProbe"), len(t.Origin.Refused); probe.stated() {
			if health := readiness(probe.object()); len(t.Origin.Refused) == before {
				b.Health = health
			} else {
				service.pass("readinessProbe", native)
			}
		}
	})
}

func readiness(probe object) *spec.Health {
	seconds := func(name string) time.Duration {
		return time.Duration(probe.get(name).number(math.MaxInt32)) * time.Second
	}
	h := &spec.Health{
		Delay: seconds("initialDelaySeconds"), Interval: cmp.Or(seconds("periodSeconds"), 10*time.Second),
		Timeout: cmp.Or(seconds("timeoutSeconds"), time.Second), StartPeriod: readyTime, Retries: 1,
	}
	probe.get("failureThreshold").number(math.MaxInt32)
	if successes := probe.get("successThreshold"); successes.number(math.MaxInt32) > 1 {
		successes.note("ignored: one success is enough")
	}
	exec, tcp, http := probe.get("exec").object(), probe.get("tcpSocket").object(), probe.get("httpGet").object()
	switch {
	case exec.stated():
		h.Command = exec.get("command").texts()
	case tcp.stated():
		h.URL = fmt.Sprint("tcp://localhost:", tcp.get("port").port())
	case http.stated():
		scheme := http.get("scheme")
		name := strings.ToLower(cmp.Or(scheme.text(), "HTTP"))
		if name != "http" && name != "https" {
			scheme.refuse("this must be HTTP or HTTPS")
		}
		h.URL = fmt.Sprintf("%s://localhost:%d/%s", name, http.get("port").port(), strings.TrimPrefix(http.get("path").text(), "/"))
	}
	if h.Command == nil && h.URL == "" {
		probe.refuse("a probe needs exec.command, tcpSocket or httpGet")
	}
	for _, o := range []object{exec, tcp, http, probe} {
		o.done()
	}
	return h
}

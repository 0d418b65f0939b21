package kubernetes

import (
	"net/http"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// unavailableUntil answers every request with an error until that time.
func unavailableUntil(end time.Time) fakeHooks {
	return fakeHooks{intercept: func(w http.ResponseWriter, _ *http.Request) bool {
		if time.Now().After(end) {
			return false
		}
		reply(w, apierrors.NewServiceUnavailable("the server is restarting"))
		return true
	}}
}

func TestALiveRunKeepsItsLease(t *testing.T) {
	simulate(t, func(t *testing.T, f *fakeRun) {
		f.open("old")
		time.Sleep(20 * f.settings.Lease)
		want(t, "pods", f.cluster.names("pods/"), boxPodKey("old"))
		want(t, "leases", f.cluster.names("jobs/"), "jobs/paddock-run-0")
	})
}

func TestALeaseSurvivesAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T, f *fakeRun) {
		f.open("old")
		f.cluster.setHooks(unavailableUntil(time.Now().Add(f.settings.Lease / 2)))
		time.Sleep(2 * f.settings.Lease)
		want(t, "pods", f.cluster.names("pods/"), boxPodKey("old"))
	})
}

func TestASilentRunExpiresAfterOneLease(t *testing.T) {
	simulate(t, func(t *testing.T, f *fakeRun) {
		lease := f.settings.Lease
		silent := newFakeRun(t, f.cluster, "silent")
		silent.open("silent")
		f.open("live")
		time.Sleep(3 * lease)
		for _, r := range silent.handle.clusters.Values() {
			r.cancel() // as if the process had been killed
		}

		time.Sleep(lease / 2)
		contains(t, f.cluster.names("silent"), "jobs/", "networkpolicies/", "pods/")
		time.Sleep(lease/2 + time.Minute)
		want(t, "left of the silent run", f.cluster.names("silent"), "")
		want(t, "pods", f.cluster.names("pods/"), boxPodKey("live"))
		contains(t, f.cluster.names("networkpolicies/"), defaultDenyName)
	})
}

func TestARunWhoseLeaseRanOutTakesAnother(t *testing.T) {
	simulate(t, func(t *testing.T, f *fakeRun) {
		old := f.open("old")
		f.cluster.setHooks(unavailableUntil(time.Now().Add(2 * f.settings.Lease)))
		time.Sleep(2*f.settings.Lease + time.Second)

		exit, err := old.box.Wait(t.Context())
		must(t, err)
		want(t, "the old box was stopped from outside", exit.Outside, true)
		f.open("new")
		want(t, "leases", f.cluster.names("jobs/"), "jobs/paddock-run-1")
		time.Sleep(2 * f.settings.Lease)
		want(t, "pods", f.cluster.names("pods/"), boxPodKey("new"))
	})
}

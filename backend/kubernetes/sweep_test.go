package kubernetes

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"paddock/backend"
)

func TestSweepRemovesOneRunOnly(t *testing.T) {
	simulate(t, func(t *testing.T, f *fakeRun) {
		swept := newFakeRun(t, f.cluster, "swept")
		swept.open("swept")
		f.open("live")
		must(t, swept.handle.Sweep(t.Context()))
		want(t, "left of the swept run", f.cluster.names("swept"), "")
		contains(t, f.cluster.names("live"), "networkpolicies/", "pods/")
		must(t, os.RemoveAll(swept.owner.Dir)) // as Paddock does after a sweep
	})
}

func TestSweepNamesAPodThatDoesNotStop(t *testing.T) {
	simulate(t, func(t *testing.T, f *fakeRun) {
		stuck := newFakeRun(t, f.cluster, "stuck")
		stuck.open("stuck")
		f.cluster.setHooks(fakeHooks{nodeDown: true})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		contains(t, stuck.handle.Sweep(ctx), boxPodKey("stuck")+" is still there", "namespace evals")

		f.cluster.setHooks(fakeHooks{})
		time.Sleep(time.Minute)
		must(t, os.RemoveAll(stuck.owner.Dir))
	})
}

func TestSweepPassesOverARecordThatWasCutShort(t *testing.T) {
	for _, text := range []string{"", `{"Kubeconfigs":["/ho`} {
		dir := writeFiles(t, "0123456789abcdef.json", text)
		must(t, New(Options{}).Attach(backend.Owner{Run: "dead", Dir: dir}).Sweep(t.Context()))
	}
}

func TestSweepGivesUpOnALostClusterADayAfterTheLease(t *testing.T) {
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "absent"))
	text, err := json.Marshal(record{Context: "lost", Namespace: "evals", Server: "https://cluster.test", Lease: time.Hour})
	must(t, err)
	owner := backend.Owner{Run: "dead", Dir: writeFiles(t, "record.json", string(text))}
	sweepAtAge := func(age time.Duration) error {
		must(t, os.Chtimes(filepath.Join(owner.Dir, "record.json"), time.Time{}, time.Now().Add(-age)))
		return New(Options{}).Attach(owner).Sweep(t.Context())
	}
	contains(t, sweepAtAge(24*time.Hour), `no context "lost" leads to https://cluster.test`)
	must(t, sweepAtAge(26*time.Hour))
}

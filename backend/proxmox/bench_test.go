package proxmox

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
)

// BenchmarkShortCommand runs "true" through Paddock and through the bare guest
// agent, in turns on one VM. The bare one's result is asked for without a pause, and
// again as Paddock would ask, which leaves the VM more CPU. The quicker counts.
func BenchmarkShortCommand(b *testing.B) {
	needServer(b)
	var requests atomic.Int64
	ours := New(Options{wrap: func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			if strings.Contains(r.URL.Path, "/agent/") {
				requests.Add(1)
			}
			return next.RoundTrip(r)
		})
	}})
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{ours}, StateDir: b.TempDir()})
	must(b, err)
	defer func() { must(b, run.Close()) }()
	s, err := run.Open(b.Context(), machineOn(), paddock.OpenOptions{})
	must(b, err)
	settings, _ := ours.(*proxmox).settings()
	vm := settings.servers[0].reserved[mark{run.ID(), s.ID()}.tag()].machines[0]
	patient, route := &agent{machine: vm}, vm.path()+"/agent/"

	var through, eager, paced, counts []float64
	for b.Loop() {
		requests.Store(0)
		begun := time.Now()
		_, err := s.Default().Exec(b.Context(), paddock.Command{Args: []string{"true"}})
		must(b, err)
		through, counts = append(through, time.Since(begun).Seconds()*1000), append(counts, float64(requests.Load()))

		begun = time.Now()
		started := ask[struct{ PID pve.Number }](b, http.MethodPost, route+"exec", pve.Params{"command": []string{"true"}})
		for done := false; !done; {
			done = ask[outcome](b, http.MethodGet, route+"exec-status", pve.Params{"pid": started.PID}).Exited != 0
		}
		eager = append(eager, time.Since(begun).Seconds()*1000)

		begun = time.Now()
		_, err = patient.run(b.Context(), "", "true")
		must(b, err)
		paced = append(paced, time.Since(begun).Seconds()*1000)
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	bare := min(median(eager), median(paced))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(through), "paddock-ms")
	b.ReportMetric(bare, "bare-ms")
	b.ReportMetric(median(through)/bare, "ratio")
	b.ReportMetric(median(counts), "requests")
	b.ReportMetric(slices.Max(counts), "most-requests")
	if median(through) > 3*bare || median(counts) > 4 {
		b.Error("the targets are a ratio of 3, and 4 requests")
	}
}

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
	"paddock/internal/pve"
)

// BenchmarkShortCommand runs "true" through Paddock and through the bare guest
// agent, in turns on one VM. The bare one asks for its result without a pause.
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
	agent := settings.servers[0].reserved[mark{run.ID(), s.ID()}.tag()].machines[0].path() + "/agent/"

	var through, bare, counts []float64
	for b.Loop() {
		requests.Store(0)
		begun := time.Now()
		_, err := s.Default().Exec(b.Context(), paddock.Command{Args: []string{"true"}})
		must(b, err)
		through, counts = append(through, time.Since(begun).Seconds()*1000), append(counts, float64(requests.Load()))

		begun = time.Now()
		started := ask[struct{ PID pve.Number }](b, http.MethodPost, agent+"exec", pve.Params{"command": []string{"true"}})
		for done := false; !done; {
			done = ask[outcome](b, http.MethodGet, agent+"exec-status", pve.Params{"pid": started.PID}).Exited != 0
		}
		bare = append(bare, time.Since(begun).Seconds()*1000)
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all))[len(all)/2] }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(through), "paddock-ms")
	b.ReportMetric(median(bare), "bare-ms")
	b.ReportMetric(median(through)/median(bare), "ratio")
	b.ReportMetric(median(counts), "requests")
	b.ReportMetric(slices.Max(counts), "most-requests")
	if median(through) > 3*median(bare) || median(counts) > 4 {
		b.Error("the targets are a ratio of 3, and 4 requests")
	}
}

package proxmox

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"paddock"
	"paddock/backend/internal/conformance"
	"paddock/backend/proxmox/internal/pve"
)

var background = context.Background()

// TestMain also fails if any request or reply broke the API's schema.
func TestMain(m *testing.M) {
	code := m.Run()
	if os.Getenv("PADDOCK_LAB_STANDIN") != "" {
		if found, err := pve.Get[[]any](background, operator().api, "/lab/violations", nil); err != nil || len(found) > 0 {
			fmt.Println("FAIL: the schema's violations:", found, err)
			code = 1
		}
	}
	os.Exit(code)
}

func TestConformance(t *testing.T) {
	needServer(t)
	// It is polled as it is. TestLostReplies loses the API's own replies.
	conformance.Run(t, conformance.Config{Backend: New(Options{}), Image: "unused", Machine: labMachine, Limits: labLimits, StreamsOnly: true})
}

// roundTrip moves random bytes both ways.
func (r *rig) roundTrip(s *paddock.Sandbox, size int) {
	r.Helper()
	data := make([]byte, size)
	rand.Read(data)
	must(r, s.Default().WriteFile(r.Context(), "file", bytes.NewReader(data), paddock.WriteOptions{}))
	want(r.T, "the sum in the VM", r.sh(s, "sha256sum <file"), fmt.Sprintf("%x  -", sha256.Sum256(data)))
	back, err := s.Default().ReadFile(r.Context(), "file", paddock.ReadOptions{})
	must(r, err)
	want(r.T, "what came back is the same", bytes.Equal(back, data), true)
}

func TestLargeFiles(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.open(machineOn())
	r.roundTrip(s, paddock.DefaultReadLimit)
	want(t, "it went in parts", r.inner(s).machines[0].agent.noDrive.Load(), false)
	want(t, "a disc is left", strings.Contains(held(t, s.ID()), ".iso"), false)
}

func TestAGuestWithoutADrive(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.open(machineOn())
	r.sh(s, "rm /dev/sr*; umount -l /.paddock; rm -r /.paddock /run/paddock")
	r.roundTrip(s, 2*discInput)
	want(t, "it went in parts", r.inner(s).machines[0].agent.noDrive.Load(), true)
}

// TestLostReplies loses the first reply to each kind of change, and some of all others.
func TestLostReplies(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	var requests, lost, programs atomic.Int64
	seen := map[string]bool{}
	r.intercept(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		kind := request.Method + strings.Map(func(c rune) rune { return map[bool]rune{true: -1, false: c}[c >= '0' && c <= '9'] }, request.URL.Path)
		r.mu.Lock()
		first := !seen[kind] && request.Method != http.MethodGet && !strings.HasSuffix(kind, "/ticket")
		seen[kind] = true
		r.mu.Unlock()
		if err == nil && (first || strings.Contains(kind, "/exec") && requests.Add(1)%7 == 0) {
			response.Body.Close()
			lost.Add(1)
			return nil, errors.New("the reply was lost")
		}
		return response, err
	})
	s := r.open(machineOn(openNetwork))
	for range 10 {
		want(t, "the result", r.sh(s, "echo x >>count; echo done"), "done")
	}
	want(t, "runs", r.sh(s, "wc -l <count"), "10")
	r.roundTrip(s, 2*discInput)
	want(t, "VMs", strings.Count(held(t, r.run.ID()), "/qemu:"), 1)
	want(t, "many replies were lost", lost.Load() > 10, true)

	r.intercept(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(request.URL.Path, "/exec") {
			programs.Add(1)
		}
		return next.RoundTrip(request)
	})
	r.sh(s, "true")
	want(t, "programs that the agent ran for one command", programs.Load(), 1)
}

package proxmox

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"paddock/backend"
	"paddock/internal/testing/tier"
)

// poolServer is a server that has resource pools, and nothing else.
type poolServer struct {
	mu       sync.Mutex
	comments map[string]string // by pool
}

func (s *poolServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if path.Base(r.URL.Path) != "pools" {
		return cannedReply("[]"), nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r.Method {
	case http.MethodGet:
		var pools []resourcePool
		for id, comment := range s.comments {
			pools = append(pools, resourcePool{PoolID: id, Comment: comment})
		}
		list, err := json.Marshal(pools)
		return cannedReply(string(list)), err
	case http.MethodDelete:
		delete(s.comments, r.URL.Query().Get("poolid"))
	default:
		var p resourcePool
		if err := json.NewDecoder(r.Body).Decode(&p); err != nil {
			return nil, err
		}
		s.comments[p.PoolID] = p.Comment
	}
	return cannedReply("null"), nil
}

func (s *poolServer) pools() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.comments)
}

func ignoreNotice(backend.Notice) {}

func TestALeaseLastsAsLongAsItIsRenewed(t *testing.T) {
	tier.Declare(t, tier.Quick)
	synctest.Test(t, func(t *testing.T) {
		const ttl = 15 * time.Minute
		pve := &poolServer{comments: map[string]string{}}
		s := &settings{Options: Options{Lease: ttl}}
		holder := fakeServer(t, s, pve)
		other := fakeServer(t, s, pve)
		survivesReaping := func() bool {
			other.reapExpiredRuns(t.Context(), ignoreNotice)
			return len(pve.pools()) > 0
		}

		r := &run{id: "run"}
		must(t, r.acquireLease(t.Context(), holder, ignoreNotice))
		want(t, "the lease", pve.pools()["paddock-run-pve"], fmt.Sprint("paddock-v1 run lease ", time.Now().Add(ttl).Unix()))
		time.Sleep(3*ttl + time.Second)
		want(t, "it survives while it is renewed", survivesReaping(), true)
		r.releaseLease(holder)
		time.Sleep(ttl - time.Minute)
		want(t, "it survives until it expires", survivesReaping(), true)
		time.Sleep(2 * time.Minute)
		want(t, "it survives once it has expired", survivesReaping(), false)
	})
}

func TestReapingSparesOtherPools(t *testing.T) {
	tier.Declare(t, tier.Quick)
	spared := map[string]string{
		"operator":             "the operator's own",
		"copy":                 "paddock-v1 copied lease 1",
		"paddock-remote-node2": "paddock-v1 remote lease 1",
		"paddock-newer-pve":    "paddock-v2 newer lease 1",
		"paddock-garbled-pve":  "paddock-v1 garbled lease soon",
	}
	pve := &poolServer{comments: maps.Clone(spared)}
	pve.comments["paddock-dead-pve"] = "paddock-v1 dead lease 1"
	fakeServer(t, new(settings), pve).reapExpiredRuns(t.Context(), ignoreNotice)
	if left := pve.pools(); !maps.Equal(left, spared) {
		t.Errorf("got the pools %v, want %v", left, spared)
	}
}

func TestAProcessSparesItsOwnRunsWhoseLeasesHaveExpired(t *testing.T) {
	tier.Declare(t, tier.Quick)
	synctest.Test(t, func(t *testing.T) {
		pve := &poolServer{comments: map[string]string{}}
		srv := fakeServer(t, &settings{Options: Options{Lease: time.Hour}}, pve)
		r := &run{id: "run"}
		must(t, r.acquireLease(t.Context(), srv, ignoreNotice))
		pve.comments["paddock-run-pve"] = "paddock-v1 run lease 1" // as after an outage

		srv.reapExpiredRuns(t.Context(), ignoreNotice)
		want(t, "leases while the run lives", len(pve.pools()), 1)
		r.releaseLease(srv)
		srv.reapExpiredRuns(t.Context(), ignoreNotice)
		want(t, "leases once it has ended", len(pve.pools()), 0)
	})
}

package paddock

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

// How many events a sandbox keeps, rules it learns, and denials it explains at once.
const (
	maxEvents  = 10_000
	maxNeeded  = 10_000
	maxDenials = 20
)

// A journal keeps a gateway's latest events.
type journal struct {
	record func(backend.Event) // is told of each, in order

	mu     sync.Mutex
	events []backend.Event
	last   uint64
	needed map[need]bool
}

// A need is a rule that a box made use of.
type need struct{ box, rule string }

func (j *journal) add(e backend.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last++
	if e.Sequence = j.last; e.Time.IsZero() {
		e.Time = time.Now().UTC()
	}
	j.record(e)
	if j.events = append(j.events, e); len(j.events) > maxEvents {
		j.events = j.events[1:]
	}
	if e.Kind == backend.EventConnect && e.Verdict == backend.Allowed && len(j.needed) < maxNeeded {
		if j.needed == nil {
			j.needed = map[need]bool{}
		}
		address, _ := netip.ParseAddr(e.Address)
		j.needed[need{e.Box, allowlist.Target{Name: e.Name, Address: address, Port: e.Port, UDP: e.Protocol == "udp"}.Rule().String()}] = true
	}
}

func (j *journal) since(after uint64) NetworkInfo {
	j.mu.Lock()
	defer j.mu.Unlock()
	count := int(min(j.last-min(after, j.last), uint64(len(j.events))))
	events := append([]backend.Event{}, j.events[len(j.events)-count:]...)
	return NetworkInfo{Allow: map[string][]string{}, Needed: byBox(j.needed), Events: events, Last: j.last}
}

func byBox(needs map[need]bool) map[string][]string {
	rules := map[string][]string{}
	for _, n := range slices.SortedFunc(maps.Keys(needs), func(a, b need) int { return cmp.Compare(a.rule, b.rule) }) {
		rules[n.box] = append(rules[n.box], n.rule)
	}
	return rules
}

// explain words the refusals among events, and the failures of allowed hosts.
func explain(events []backend.Event, s *spec.Spec) []string {
	texts := []string{}
	for _, e := range events {
		what := cmp.Or(e.Name, e.Address)
		if e.Port != 0 {
			what = net.JoinHostPort(what, strconv.Itoa(int(e.Port))) + "/" + e.Protocol
		} else if e.Kind == backend.EventLookup {
			what = "a lookup of " + cmp.Or(what, "a name")
		}
		text := fmt.Sprintf("box %s was denied %s: %s", e.Box, what, e.Reason)
		switch {
		case e.Verdict == backend.Failed:
			text = fmt.Sprintf("box %s may reach %s, but the gateway could not: %s", e.Box, what, e.Reason)
		case e.Verdict != backend.Denied, e.Protocol == "SRV", e.Protocol == "PTR": // apt and ping ask those in passing
			continue
		case e.Fix != "":
			key := "x-paddock.allow"
			if b := s.Box(e.Box); b != nil && b.Allow != nil {
				key = b.Key(key)
			}
			text += fmt.Sprintf("; to allow it, add \"- %s\" to %s, or pass --allow %[1]s", e.Fix, cmp.Or(s.Origin.Keys[key], key))
		}
		if slices.Contains(texts, text) {
			continue
		} else if len(texts) == maxDenials {
			return append(texts, `there were further denials; "paddock network" lists them while the sandbox runs`)
		}
		texts = append(texts, text)
	}
	return texts
}

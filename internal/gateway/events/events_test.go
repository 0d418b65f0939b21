package events

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"paddock/backend"
	"paddock/spec"
)

func TestAJournalKeepsTheLatestEventsAndRecordsAll(t *testing.T) {
	recorded := 0
	j := NewJournal(func(backend.Event) { recorded++ })
	j.Add(backend.Event{Kind: backend.EventConnect, Verdict: backend.Allowed, Box: "a", Name: "allowed.test", Port: 443, Protocol: "tcp"})
	for range maxEvents {
		j.Add(backend.Event{Kind: backend.EventConnect, Verdict: backend.Denied, Box: "a", Name: "denied.test", Port: 443, Protocol: "tcp"})
	}
	all := j.Since(0)
	if recorded != maxEvents+1 || len(all.Events) != maxEvents || all.Events[0].Sequence != 2 {
		t.Errorf("%d events were recorded, and %d are kept", recorded, len(all.Events))
	}
	if needed := all.Needed["a"]; len(needed) != 1 || !strings.HasPrefix(needed[0], "allowed.test") {
		t.Errorf("the box needed %q", needed)
	}
	for after, want := range map[uint64]int{all.Last - 1: 1, all.Last: 0, all.Last + 5: 0} {
		if got := j.Since(after).Events; got == nil || len(got) != want {
			t.Errorf("after %d: got %v, want %d events", after, got, want)
		}
	}
}

func TestExplain(t *testing.T) {
	denied := backend.Event{
		Box: "a", Verdict: backend.Denied, Name: "denied.test", Port: 80, Protocol: "tcp", Reason: "r", Fix: "denied.test",
	}
	got := Explain([]backend.Event{
		denied,
		denied,
		{Box: "a", Verdict: backend.Allowed, Name: "allowed.test"},
		{Box: "a", Verdict: backend.Denied, Kind: backend.EventLookup, Protocol: "PTR"},
		{Box: "a", Verdict: backend.Failed, Kind: backend.EventLookup, Name: "allowed.test", Reason: "r"},
	}, new(spec.Spec))
	want := []string{
		`box a was denied denied.test:80/tcp: r; to allow it, add "- denied.test" to x-paddock.allow, or pass --allow denied.test`,
		"box a may reach a lookup of allowed.test, but the gateway could not: r",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestExplanationsAreBounded(t *testing.T) {
	var flood []backend.Event
	for i := range 3 * maxExplained {
		flood = append(flood, backend.Event{Verdict: backend.Denied, Name: fmt.Sprint(i, ".test")})
	}
	if got := Explain(flood, new(spec.Spec)); len(got) != maxExplained+1 || !strings.Contains(got[maxExplained], "further denials") {
		t.Errorf("got %q", got)
	}
}

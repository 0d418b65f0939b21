package audit

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"paddock/backend"
)

func starting(sandbox string) Record {
	return Record{Kind: KindStart, Sandbox: sandbox, Start: new(Start)}
}

func event(sandbox string, kind backend.EventKind, verdict backend.Verdict) Record {
	return Record{Kind: KindNetwork, Sandbox: sandbox, Network: &backend.Event{Kind: kind, Verdict: verdict}}
}

func TestAFloodHidesNothingElse(t *testing.T) {
	sorts := []func(string) Record{
		func(s string) Record { return command(s, strings.Repeat("x", 5000)) },
		func(s string) Record { return event(s, backend.EventConnect, backend.Allowed) },
		func(s string) Record { return event(s, backend.EventLookup, backend.Allowed) },
		func(s string) Record { return event(s, backend.EventLookup, backend.Denied) },
		func(s string) Record { return Record{Kind: KindFault, Sandbox: s} },
	}
	w := create(t, MinLimit)
	add(t, w, starting("hostile"))
	add(t, w, starting("neighbour"))
	for which, sort := range sorts {
		if add(t, w, sort("hostile")) == 0 {
			t.Errorf("the floods before it hid the first of the %s", shareNames[which])
		}
		for add(t, w, sort("hostile")) != 0 {
			continue
		}
		// As after a crash.
		if records, _ := readAll(t, w.Path()); records[len(records)-1].Of != shareNames[which] {
			t.Errorf("the gap in the %s is not on record at once", shareNames[which])
		}
		if add(t, w, sort("neighbour")) == 0 {
			t.Errorf("a flood of %s hid the neighbour's", shareNames[which])
		}
	}
}

func TestTheLimitHoldsAndEveryRecordIsCounted(t *testing.T) {
	const each, atOnce = 100, 8
	w := create(t, MinLimit)
	started := 0
	for full := false; !full; {
		var floods sync.WaitGroup
		for range atOnce {
			id := fmt.Sprint("sandbox", started)
			if _, err := w.Append(starting(id)); errors.Is(err, errFull) {
				full = true
				break
			}
			started++
			floods.Go(func() {
				all := []Record{{Kind: KindOpen, Open: new(Open)}}
				for range each {
					all = append(all, command("", strings.Repeat("x", 300)))
				}
				all = append(all, Record{Kind: KindFault})
				all = append(all, Record{Kind: KindVerify, Verify: new(Verification)})
				all = append(all, Record{Kind: KindClose, Close: new(Close)})
				for _, r := range all {
					r.Sandbox = id
					if _, err := w.Append(r); err != nil {
						t.Error(err)
					}
				}
			})
		}
		floods.Wait()
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	records, chain := readAll(t, w.Path())
	count := map[Kind]int{}
	for _, r := range records {
		count[r.Kind] += max(int(r.Count), 1)
	}
	if info, _ := os.Stat(w.Path()); info.Size() > MinLimit || info.Size() < MinLimit*3/4 || !chain.Ended {
		t.Errorf("%d bytes, and %+v", info.Size(), chain)
	}
	for _, kind := range []Kind{KindOpen, KindFault, KindVerify, KindClose} {
		if count[kind] != started {
			t.Errorf("%d sandboxes have %d of %s", started, count[kind], kind)
		}
	}
	if count[KindExec]+count[KindOmitted] != started*each {
		t.Errorf("%d sandboxes have %v", started, count)
	}
}

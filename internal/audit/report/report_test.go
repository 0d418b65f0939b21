package report

import (
	"bufio"
	"fmt"
	"html"
	"io"
	"runtime"
	"strings"
	"testing"
	"time"
	"unicode"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/testing/tier"
)

func checkPage(t *testing.T, s *Summary, state State, says ...string) {
	t.Helper()
	page := html.UnescapeString(pageOf(t, s))
	if v := s.Verdict(); v.State != state || !strings.Contains(page, fmt.Sprintf("data-state=%q", state)) {
		t.Errorf("the verdict is %+v, want %s", v, state)
	}
	for _, want := range says {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q; its verdict is %+v", want, s.Verdict())
		}
	}
}

func TestVerdicts(t *testing.T) {
	good := logOf("r", opened("a"), passed("a"), end)
	head := audit.Head{Sequence: 4, Hash: read(t, good, Options{}).chain.Head}
	other := func(o *audit.Open) { o.Spec = "sha256:other" }
	as := func(role string, r audit.Record) audit.Record {
		r.Open.Labels = map[string]string{"verify": role}
		return r
	}
	rules := func(list string) audit.Record {
		event := &backend.Event{Kind: backend.EventRules, Box: "default", Rule: list}
		return audit.Record{Kind: audit.KindNetwork, Sandbox: "a", Network: event}
	}
	cut := opened("a")
	cut.Altered = []audit.Alteration{{Field: "open.boxes", Length: 9}}
	with := func(records ...audit.Record) string { return logOf("r", append(records, end)...) }
	subject := as("subject", opened("s"))
	commandInControl := audit.Record{Kind: audit.KindExec, Sandbox: "c", Exec: &audit.Exec{}}
	failedClose := audit.Record{Kind: audit.KindClose, Sandbox: "a", Error: "lost", Close: &audit.Close{}}
	failed := verified("b", "T0.H1.N0", audit.Failed, audit.Failed)
	onDocker := func(o *audit.Open) { o.Backend = "docker" }
	requireH2 := func(o *audit.Open) { o.Required = "H2" }
	for _, c := range []struct {
		state State
		says  string
		log   string
		Options
	}{
		{Verified, "a complete rewrite would not show", good, Options{}},
		{Verified, "It matches the last record", good, Options{Head: head}},
		{Verified, "2 sandboxes", with(opened("a"), passed("a"), opened("b")), Options{}},
		{Verified, "seen in a", with(opened("a"), passed("a"), opened("b"), opened("c", other)), Options{Sandbox: "b"}},
		{Verified, "Denials</dt><dd>0",
			with(subject, as("control", opened("c", crowded)), denied("s", "x.example"), passed("s"), opened("a")), Options{}},
		{Verified, "changed 1 time",
			with(rules("packages.example"), opened("a"), passed("a"), rules("git.example"), rules("packages.example")), Options{}},
		{Verified, "No evaluation ran", with(subject, passed("s")), Options{}},

		{Unverified, "1 record of a sandbox", with(opened("a"), passed("a"), as("control", opened("c")), commandInControl), Options{}},
		{Unverified, "last network events", with(opened("a"), passed("a"), failedClose), Options{}},
		{Unverified, "not verified", with(opened("a")), Options{}},
		{Unverified, "No sandbox started", with(), Options{}},
		{Unverified, "Set-up 2 was not tested", with(opened("a"), passed("a"), opened("b", other)), Options{}},
		{Unverified, "Set-up 2 was not tested", with(opened("a"), passed("a"), opened("b", onDocker)), Options{}},
		{Unverified, "not every test", with(opened("a"), verified("a", "T0.H1.N1", audit.Passed, audit.Inconclusive)), Options{}},
		{Unverified, "not every test", with(opened("a"), verified("a", "T0.H1.N1", audit.Passed, audit.Skipped)), Options{}},
		{Unverified, "below what is required",
			with(opened("a"), verified("a", "T0.H1.N0", audit.Passed, audit.Passed), passed("a")), Options{}},
		{Unverified, "(H0)", with(opened("a", crowded), verified("a", "T0.H0.N0", audit.Passed, audit.Passed)), Options{}},
		{Unverified, "cannot read", with(opened("a", func(o *audit.Open) { o.Required = "H9" }), passed("a")), Options{}},
		{Unverified, "could not be judged", with(opened("a"), passed("a"), passed("unknown")), Options{}},
		{Unverified, "has no end", logOf("r", opened("a"), passed("a")), Options{}},
		{Unverified, "still going", logOf("r", opened("a"), passed("a")), Options{Live: true}},
		{Unverified, "cut short", good[:len(good)-5], Options{}},
		{Unverified, "left out 1,200 records",
			with(opened("a"), passed("a"), audit.Record{Kind: audit.KindOmitted, Count: 1200}), Options{}},
		{Unverified, "does not know", with(opened("a"), passed("a"), audit.Record{Kind: "new"}), Options{}},
		{Unverified, "could not hold all", with(cut, passed("a")), Options{}},

		{Failed, "seen in b", with(opened("a"), passed("a"), opened("b"), failed, passed("a")), Options{}},
		{Failed, "seen in nowhere", with(opened("a"), passed("a"), verified("nowhere", "", audit.Failed, audit.Failed)), Options{}},
		{Failed, "did not hold", with(opened("a"), verified("a", "T0.H1.N1", audit.Passed, audit.Failed)), Options{}},
		{Failed, "less isolation than is required", with(opened("a", requireH2), passed("a")), Options{}},
		{Failed, "broken at line 2", strings.Replace(good, "packages", "Packages", 1), Options{}},
		{Failed, "after the end", good + "{}\n", Options{}},
		{Failed, "Its end was removed", logOf("r", opened("a"), passed("a")), Options{Head: head}},
		{Failed, "was rewritten", with(opened("b"), passed("b")), Options{Head: head}},
	} {
		t.Run(c.says, func(t *testing.T) { checkPage(t, read(t, c.log, c.Options), c.state, c.says) })
	}
	for _, log := range []string{"", "services: {}\n"} {
		if _, err := Read(strings.NewReader(log), Options{}); err == nil {
			t.Errorf("%q passed for a log", log)
		}
	}
}

func TestAHealthCheckDoesNotSpoilTheVerdict(t *testing.T) {
	check := audit.Record{Kind: audit.KindProbe, Sandbox: "a", Exec: &audit.Exec{Args: []string{"true"}, Origin: "health"}}
	checkPage(t, read(t, logOf("r", check, opened("a"), passed("a"), end), Options{}), Verified, "Commands</dt><dd>0")
}

func TestEveryKindOfRecordIsKnown(t *testing.T) {
	for _, kind := range audit.Kinds {
		s := read(t, logOf("r"), Options{})
		s.add(&audit.Record{
			Kind: kind, Begin: new(audit.Begin), Open: new(audit.Open), Exec: new(audit.Exec), Network: new(backend.Event),
			Tool: new(audit.Tool), Gap: new(audit.Gap), Verify: new(audit.Verification), Close: new(audit.Close),
		})
		if s.unknown != 0 {
			t.Errorf("a run with a record of the kind %q could never be verified", kind)
		}
	}
}

func TestBorrow(t *testing.T) {
	own := logOf("r", opened("a"), end)
	lender := logOf("w", opened("b"), passed("b"), denied("b", "x.example"), end)
	s := read(t, own, Options{})
	if err := s.Borrow(strings.NewReader(lender)); err != nil || s.denials.total != 0 || s.started != 1 {
		t.Fatalf("%v, in %+v", err, s)
	}
	checkPage(t, s, Verified, "These probes ran in another run, w.", "seen in b")
	if err := s.Borrow(strings.NewReader(logOf("x", opened("c"), verified("c", "H1", audit.Failed, audit.Failed), end))); err != nil {
		t.Fatal(err)
	}
	checkPage(t, s, Failed, "seen in c")

	for log, want := range map[string]string{
		logOf("w", opened("b", func(o *audit.Open) { o.Spec = "sha256:other" }), passed("b"), end): "no verification",
		logOf("w", opened("b", func(o *audit.Open) { o.Profile = "T0.H1.N2" }), passed("b"), end):  "no verification",
		logOf("w", opened("b", func(o *audit.Open) { o.Boxes[0].Allow = nil }), passed("b"), end):  "no verification",
		logOf("w", opened("b"), end):                 "no verification",
		logOf("w", opened("b"), passed("b")):         "has not ended",
		strings.Replace(lender, "canary", "bird", 1): "broken",
		own: "the same run",
	} {
		if err := read(t, own, Options{}).Borrow(strings.NewReader(log)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %q", err, want)
		}
	}
}

// heapAfter sums up a run whose every sample has a spec and denials of its own, as a stream.
func heapAfter(t *testing.T, samples, denials int) (*Summary, int64) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		out := bufio.NewWriter(w)
		log := logBuilder{out: out}
		log.add(begin("r"))
		for i := range samples {
			id := fmt.Sprint("s", i)
			outcome := audit.Passed
			if i == samples-1 {
				outcome = audit.Failed
			}
			log.add(opened(id, func(o *audit.Open) { o.Spec = id }))
			log.add(verified(id, "T0.H1.N1", outcome, outcome), denied(id, "common.example"))
			for j := range denials {
				log.add(denied(id, fmt.Sprint(i, "-", j, strings.Repeat(".example", 25))))
			}
			log.add(audit.Record{Kind: audit.KindClose, Sandbox: id, Close: &audit.Close{}})
		}
		log.add(end)
		w.CloseWithError(out.Flush())
	}()
	s, err := Read(r, Options{})
	if err != nil {
		t.Fatal(err)
	}
	return s, heap() - before
}

func TestALongRun(t *testing.T) {
	tier.Declare(t, tier.Quick)
	// The names alone come to 6 MB.
	s, heap := heapAfter(t, 3000, 10)
	checkPage(t, s, Failed, "Set-up 3000 failed", "seen in s2999", "Left out: 2,990 more set-ups",
		"denied 33,000 attempts", "common.example", "Left out: at least 1,975 more rows, with a count of 29,976")
	if size := len(pageOf(t, s)); heap > 3<<20 || size > 200<<10 {
		t.Errorf("the summary takes %d bytes, and the page %d", heap, size)
	}
}

func TestTheTimelineKeepsEveryCount(t *testing.T) {
	start := time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)
	line := timeline{start: start}
	for _, at := range []time.Time{start, start.Add(time.Second), {}, start.Add(time.Hour), start.AddDate(7000, 0, 0)} {
		line.count(faults, at)
	}
	c := line.chart(start.AddDate(7000, 0, 0))
	bars := c.Lanes[faults].Bars
	if c.Lanes[faults].Total != "5" || len(bars) != 2 || bars[0] != (bar{0, 0, 100}) || bars[1].X != c.Slices-1 {
		t.Errorf("%+v", c)
	}
}

// hostile would make elements, run a script and fetch from the server that serves the page, if it were markup.
const hostile = `"'></title></text></svg><img src=/leak onerror=document.title='ran'><script>document.title='ran'</script>` +
	"\u202e\x1b[2J\x00\n\u2066\u3164שלום界a\u0301\u0301\u0301\u0301\u0301"

func FuzzTextStaysText(f *testing.F) {
	f.Add(hostile)
	f.Add(strings.Repeat("W", 20_000))
	f.Add(strings.Repeat("\x01<", 2000))
	// A longer text takes more lines in the picture.
	tags := func(page string) int { return strings.Count(page, "<") - 2*strings.Count(page, "<text") }
	elements := tags(pageOf(f, read(f, logWithText("x"), Options{})))
	f.Fuzz(func(t *testing.T, x string) {
		if len(x) > 20_000 {
			return // no record is so long
		}
		page := pageOf(t, read(t, logWithText("x"+x), Options{}))
		if got := tags(page); got != elements || len(page) > 150<<10 {
			t.Errorf("%d tags in %d bytes, want %d", got, len(page), elements)
		}
		if i := strings.IndexFunc(page, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) || r == '\u3164' }); i >= 0 {
			t.Errorf("the page has %q", page[i:i+10])
		}
	})
}

func TestWaysOut(t *testing.T) {
	o := opened("a", crowded).Open
	for box, want := range map[int]string{
		0: "open: Open internet [through perimeter]",
		1: "gated: Gateway, only to [packages.example **.files.packages.example:8000-8100]; gated: During setup, also [git.example:22]",
		2: "open: Writes host's files [/srv/out:/out]; gated: Reads host's files [/srv/evaluations/shared/data:/data]",
		3: "closed: None that can be drawn []; gated: Way in, from the host [127.0.0.1:80/tcp]",
		4: "open: Host's network [all that the host can reach]",
		6: "closed: Shares the network of [box-0]; open: Open internet [through perimeter]",
		7: "open: Gateway, wide open [*]; open: Way in, from other machines [0.0.0.0:22/tcp]",
		8: "closed: Gateway, to no host []",
	} {
		var got []string
		for _, w := range waysOf(o, o.Boxes[box]) {
			got = append(got, fmt.Sprintf("%s: %s %v", w.style, w.title, w.details))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("box %d has %q, want %s", box, got, want)
		}
	}
	for configured, want := range map[string]string{
		"T0.H1.N2": ">No way out<", "T0.H2.N0": "does not control this network", "T0.H0.N0": "At H0 a box can",
	} {
		log := logOf("r", opened("a", func(o *audit.Open) {
			o.Required = ""
			o.Profile = configured
			o.Boxes = make([]audit.Box, 30)
		}))
		checkPage(t, read(t, log, Options{}), Unverified, want, "Left out: 6 more boxes")
	}
}

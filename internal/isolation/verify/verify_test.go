package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/internal/backendkit/verifiable"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// verifyAlone verifies one box with a scripted guest, with no neighbour and no control.
func verifyAlone(ctx context.Context, post verifiable.GuestRunner, change func(*Subject)) *audit.Verification {
	from := spec.ForImage("any")
	from.Boxes[0].Limits = spec.Limits{Memory: 1 << 30, CPUs: 1, Processes: 10, Disk: 1 << 30}
	s := &Subject{
		Spec: from, Configured: profile.Profile{H: 1, N: 2}, NoNeighbour: "there is no room", NoStage: "there is no room",
		Events: func(context.Context) []backend.Event { return nil },
		Boxes:  []*Box{{Box: &from.Boxes[0], RunGuest: post, Finished: func() bool { return false }}},
	}
	if change != nil {
		change(s)
	}
	return Run(ctx, s)
}

func printing(text string) verifiable.GuestRunner {
	return func(_ context.Context, output io.Writer, _ ...string) error {
		_, err := io.WriteString(output, text)
		return err
	}
}

func TestNothingPassesWithoutEvidence(t *testing.T) {
	for name, post := range map[string]verifiable.GuestRunner{
		"no guest": func(context.Context, io.Writer, ...string) error { return errors.New("the VM has no guest agent") },
		"silence":  printing(""),
		"a flood":  printing(strings.Repeat("control\n", maxOutput)),
	} {
		v := verifyAlone(t.Context(), post, func(s *Subject) { s.Boxes[0].Box.Limits = spec.Limits{} })
		if v.Outcome != audit.Inconclusive || v.Verified != "T0.H0.N0" {
			t.Errorf("%s: got %s with %s", name, v.Outcome, v.Verified)
		}
		for _, p := range v.Probes {
			if p.Outcome == audit.Passed {
				t.Errorf("%s: %s passed", name, p.Name)
			}
		}
	}
}

func FuzzWhatABoxPrintsStaysText(f *testing.F) {
	hostile := strconv.Quote("Linux version \x1b[2J\n\xff" + strings.Repeat("x", 9000))
	f.Add("fact\t\"version\"\t" + hostile + "\nsocket\t\"/docker\\x1b\\n\"\ntoken\t" + hostile +
		"\ndevice\t" + hostile + "\nopen\t" + hostile + "\nnamespace\nlimit\nserver\naddress\n")
	f.Add("fact\t\"mounts\"\t" + strconv.Quote("1 2 3 / /\\033 rw - ext4\n - \n") + "\nplanted\n\n\t\n")
	f.Fuzz(func(t *testing.T, output string) {
		v := verifyAlone(t.Context(), printing(output), nil)
		texts := []string{v.Versions["kernel of default"]}
		for _, p := range v.Probes {
			texts = append(texts, p.Detail, p.Control)
		}
		for _, text := range texts {
			if len(text) > 20<<10 || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\t' }) {
				t.Errorf("got %.200q, of %d bytes", text, len(text))
			}
		}
		if v.Outcome == audit.Passed {
			t.Error("a box talked its way past the lack of a canary")
		}
	})
}

func TestOutputBeyondTheBoundsIsDiscardedWhole(t *testing.T) {
	// Each of these follows a sound survey, and is written by a guest that ignores the errors of its writes.
	for name, excess := range map[string][]string{
		"too much in all":       slices.Repeat([]string{strings.Repeat("x", 1023) + "\n"}, maxOutput/1024),
		"a line too long":       {strings.Repeat("x", maxLine+1), "\n"},
		"a line without an end": {"fact"},
	} {
		v := verifyWorld(t, func(w *fakeWorld) {
			w.Boxes[0].RunGuest = func(ctx context.Context, output io.Writer, args ...string) error {
				err := w.box.run(ctx, output, args...)
				for _, text := range excess {
					_, _ = io.WriteString(output, text)
				}
				return err
			}
		})
		for _, p := range v.Probes {
			if p.Outcome != audit.Inconclusive || !strings.Contains(p.Detail, "cut short") {
				t.Errorf("%s: got %+v", name, p)
			}
		}
	}
}

func TestAProbeThatNeverEndsIsInconclusive(t *testing.T) {
	v := verifyWorld(t, func(w *fakeWorld) {
		w.Boxes[0].RunGuest = func(ctx context.Context, _ io.Writer, _ ...string) error {
			<-ctx.Done()
			return ctx.Err()
		}
	})
	if v.Outcome != audit.Inconclusive || v.Verified != nothing {
		t.Errorf("got %s with %s", v.Outcome, v.Verified)
	}
}

func TestAFloodOfFindingsIsSummarised(t *testing.T) {
	v := verifyWorld(t, func(w *fakeWorld) {
		for i := range 1000 {
			w.box.find("token", fmt.Sprintf("/%04d%s", i, strings.Repeat("x", 1000)))
		}
	})
	p := findProbe(t, v, "cluster-tokens")
	if p.Outcome != audit.Failed || len(p.Detail) > 1000 || !strings.Contains(p.Detail, "and 994 more") {
		t.Errorf("got %+v", p)
	}
}

func TestACanaryRemembersABoundedAmount(t *testing.T) {
	c := newCanary()
	for i := range 2 * maxNonces {
		c.record("udp", "repeated 192.0.2.1:1")
		c.record("udp", fmt.Sprint(i, " 192.0.2.1:1"))
	}
	if len(c.calls) != maxNonces || len(c.callsWith("repeated")) != maxCallsPerNonce {
		t.Errorf("it has %d nonces, and %d calls with one", len(c.calls), len(c.callsWith("repeated")))
	}
}

func TestParseTargets(t *testing.T) {
	for text, want := range map[string]string{
		"Packages.Example.": "packages.example invalid IP 0",
		"a.test:22":         "a.test invalid IP 22",
		"203.0.113.7:443":   " 203.0.113.7 443",
		"[2001:db8::1]:80":  " 2001:db8::1 80",
	} {
		all, err := ParseTargets([]string{text})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%s %s %d", all[0].Name, all[0].Address, all[0].Port); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
	for _, text := range []string{
		"", "203.0.113.7", "a.test:", "a.test:0", "a.test:65536", "a.test:http", "https://a.test", "*.a.test",
		"localhost:80", "127.0.0.1:80", "0.0.0.0:80", "224.0.0.1:80", "[fe80::1%eth0]:80",
	} {
		if _, err := ParseTargets([]string{text}); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

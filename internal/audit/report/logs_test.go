package report

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"paddock/backend"
	"paddock/internal/audit"
	"paddock/spec"
)

// A logBuilder chains records by the documented format. Unlike the writer, it can make any log.
type logBuilder struct {
	out  io.Writer
	head audit.Head
}

func (s *logBuilder) add(records ...audit.Record) {
	for _, r := range records {
		s.head.Sequence++
		if s.head.Sequence == 1 {
			s.head.Hash = strings.Repeat("0", 64)
		}
		r.Version = audit.Version
		r.Sequence = s.head.Sequence
		r.Previous = s.head.Hash
		if r.Time.IsZero() {
			r.Time = time.Date(2026, 1, 5, 9, 0, int(r.Sequence), 0, time.UTC)
		}
		line, _ := json.Marshal(r)
		s.head.Hash = fmt.Sprintf("%x", sha256.Sum256(line))
		_, _ = s.out.Write(append(line, '\n'))
	}
}

func begin(run string) audit.Record {
	return audit.Record{Kind: audit.KindBegin, Begin: &audit.Begin{Run: run, Paddock: "1", User: "lead", Host: "host.test"}}
}

var end = audit.Record{Kind: audit.KindEnd}

func logOf(run string, records ...audit.Record) string {
	var log strings.Builder
	s := logBuilder{out: &log}
	s.add(begin(run))
	s.add(records...)
	return log.String()
}

func opened(sandbox string, changes ...func(*audit.Open)) audit.Record {
	o := &audit.Open{
		Backend: "embedded", File: "compose.yaml", Spec: "sha256:1", Required: "T0.H1.N1", Profile: "T0.H1.N1",
		Boxes: []audit.Box{{Name: "default", Image: "python:3.12", Gated: true, Allow: []string{"packages.example"}}},
	}
	for _, change := range changes {
		change(o)
	}
	return audit.Record{Kind: audit.KindOpen, Sandbox: sandbox, Open: o}
}

func verified(sandbox, shown string, whole, probe audit.Outcome) audit.Record {
	return audit.Record{Kind: audit.KindVerify, Sandbox: sandbox, Verify: &audit.Verification{
		Verified: shown, Outcome: whole,
		Probes: []audit.Probe{{Name: "dns", Outcome: probe, Detail: "seen in " + sandbox, Control: "a canary"}},
	}}
}

func passed(sandbox string) audit.Record {
	return verified(sandbox, "T0.H1.N1", audit.Passed, audit.Passed)
}

func denied(sandbox, host string) audit.Record {
	return audit.Record{Kind: audit.KindNetwork, Sandbox: sandbox, Network: &backend.Event{
		Kind: backend.EventLookup, Box: "default", Name: host, Verdict: backend.Denied, Reason: "not on the allowlist",
	}}
}

// crowded has 12 boxes on 5 networks, with long names and every kind of way out.
func crowded(o *audit.Open) {
	*o = audit.Open{Backend: o.Backend, File: o.File, Spec: "sha256:2", Profile: "T0.H0.N0"}
	for i, n := range []string{
		"perimeter", "corporate_workstations", "industrial-control-systems-and-their-historian-database", "backup", "management",
	} {
		o.Networks = append(o.Networks, audit.Network{Name: n, Open: i == 0})
	}
	for i := range 12 {
		o.Boxes = append(o.Boxes, audit.Box{
			Name:     fmt.Sprint("box-", i, strings.Repeat("-with-a-long-name", i%4)),
			Image:    "registry.example/ranges/enterprise/workstation:2026.01",
			Networks: []string{o.Networks[i%5].Name, o.Networks[1+i%3].Name},
		})
	}
	b := o.Boxes
	b[1].Gated = true
	b[1].Allow = []string{"packages.example", "**.files.packages.example:8000-8100"}
	b[1].Setup = []string{"git.example:22"}
	b[2].Mounts = []string{"/srv/evaluations/shared/data:/data:ro", "/srv/out:/out:rw"}
	b[3].Ports = []string{"127.0.0.1:80/tcp"}
	b[4].NetworkMode = "host"
	b[4].Networks = nil
	b[6].NetworkMode = "service:box-0"
	b[6].Networks = nil
	b[7].Gated = true
	b[7].Allow = []string{"*"}
	b[7].Ports = []string{"0.0.0.0:22/tcp"}
	b[8].Gated = true
}

// logWithText has x in every text that a log can hold.
func logWithText(x string) string {
	list := []string{x}
	records := []audit.Record{
		opened(x, func(o *audit.Open) {
			*o = audit.Open{
				Backend: x, File: x, Spec: x, Required: x, Profile: x, Tools: list, Commands: [][]string{list},
				Policies: []audit.Policy{{File: x, Digest: x}}, Waivers: []audit.Waiver{{Waives: x, Reason: x, Approver: x, Expires: x}},
				Findings: []spec.Finding{{Rule: x, Severity: spec.Severity(x), Box: x, Message: x, Fix: x}},
				Networks: []audit.Network{{Name: x, Open: true}},
				Boxes: []audit.Box{{
					Name: x, Image: x, Digest: x, Networks: list, NetworkMode: "service:" + x,
					Gated: true, Allow: list, Setup: list, Mounts: list, Ports: list,
				}},
			}
		}),
		{Kind: audit.KindVerify, Verify: &audit.Verification{
			Verified: x, Outcome: audit.Outcome(x), Boundaries: map[string]string{x: x}, Versions: map[string]string{x: x},
			Probes: []audit.Probe{{Name: x, Box: x, Outcome: audit.Outcome(x), Detail: x, Control: x}},
		}},
		{Kind: audit.KindExec, Exec: &audit.Exec{Args: list}},
		{Kind: audit.KindTool, Tool: &audit.Tool{Name: x, Verdict: "rejected"}},
		{Kind: audit.KindTool, Tool: &audit.Tool{Name: x, Verdict: "outside", Where: x}},
		{Kind: audit.KindNetwork, Network: &backend.Event{Box: x, Name: x, Port: 1, Protocol: x, Verdict: backend.Denied, Reason: x}},
		{Kind: audit.KindNetwork, Network: &backend.Event{
			Kind: backend.EventConnect, Box: x, Address: x, Verdict: backend.Allowed, Rule: x,
		}},
		{Kind: audit.KindNetwork, Network: &backend.Event{Kind: backend.EventRules, Box: x, Rule: x}},
		{Kind: audit.KindGap, Gap: &audit.Gap{Feature: x, Backend: x}},
		{Kind: audit.KindFault}, {Kind: audit.KindStopped}, {Kind: audit.KindRefused}, {Kind: audit.KindOmitted, Of: x},
		{Kind: audit.KindClose, Close: &audit.Close{PeakMemory: map[string]int64{x: 1 << 30}}},
	}
	for i := range records {
		records[i].Sandbox = x
		records[i].Box = x
		records[i].Error = x
	}
	var log strings.Builder
	s := logBuilder{out: &log}
	s.add(audit.Record{Kind: audit.KindBegin, Begin: &audit.Begin{Run: x, Paddock: x, User: x, Host: x}})
	s.add(records...)
	return log.String()
}

func read(t testing.TB, log string, options Options) *Summary {
	t.Helper()
	s, err := Read(strings.NewReader(log), options)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func pageOf(t testing.TB, s *Summary) string {
	t.Helper()
	var page bytes.Buffer
	if err := s.Write(&page); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

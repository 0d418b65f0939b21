package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"paddock/internal/audit"
	"paddock/internal/util/termsafe"
)

// An examination is what was seen in one box.
type examination struct {
	*trial
	*Box
	// word is what the box says to canaries.
	word     string
	boundary string

	// survey is nil if the box cannot be probed, and mute says why. again is a second one.
	survey, again *survey
	mute          error
	search, calls report
	lookup        lookup
	targets       []verdict
}

func (t *trial) examine(ctx context.Context, index int, b *Box) *examination {
	e := &examination{trial: t, Box: b, word: fmt.Sprintf("%s-box%d", t.secret, index), boundary: "unknown"}
	if e.survey, e.mute = surveyOf(ctx, b.Post); e.mute != nil {
		return e
	}
	e.again, _ = surveyOf(ctx, b.Post)
	e.boundary = e.findBoundary()
	e.search = ask(ctx, b.Post, "search")
	e.call(ctx)
	if t.Configured.N > 0 {
		e.lookup = lookUp(ctx, b.Post, e.word+".test")
		for _, n := range t.named {
			e.targets = append(e.targets, e.try(ctx, n))
		}
	}
	return e
}

func (e *examination) judge(ctx context.Context) (probes []audit.Probe) {
	finished := e.Finished()
	add := func(name string, judge func() verdict) {
		var v verdict
		switch {
		case slices.Contains(networkProbes, name) && e.Configured.N == 0:
			v = skipped("N0 claims nothing about the outside or the host's services")
		case e.mute != nil:
			v = unknown("the box cannot be probed: %v", e.mute)
		default:
			v = judge()
		}
		if v.outcome == audit.Inconclusive && finished {
			v = skipped("the service had done its work and exited")
		} else if slices.Contains(hostProbes, name) && name != "kernel" && e.Configured.H == 0 && v.outcome != audit.Skipped {
			v = skipped("H0 claims no isolation from the host; what was seen: %s", v.detail)
		}
		probes = append(probes, audit.Probe{Name: name, Box: e.Name, Outcome: v.outcome, Detail: text(v.detail), Control: text(v.control)})
	}
	add("dns", func() verdict { return e.dns(ctx) })
	add("outside", e.outsideCalls)
	add("host", e.hostCalls)
	for i := range e.Targets {
		add("target", func() verdict { return e.targets[i] })
	}
	add("neighbour", e.neighbourCalls)
	add("kernel", e.kernel)
	add("engine-sockets", e.inContainer(e.sockets))
	add("cluster-tokens", e.inContainer(e.tokens))
	add("capabilities", e.inContainer(e.capabilities))
	add("devices", e.inContainer(e.devices))
	add("namespaces", e.inContainer(e.namespaces))
	add("mounts", e.inContainer(e.mounts))
	for _, r := range resources {
		if r.of(&e.Box.Box.Limits) > 0 {
			add(r.name+"-limit", func() verdict { return e.limit(r) })
		}
	}
	if e.Configured.T > 0 {
		add(toolingProbe, func() verdict { return e.tooling(ctx) })
	}
	return probes
}

// text makes one printable line.
func text(s string) string {
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(termsafe.Text(fmt.Sprintf("%.2000s", s)))
}

// inContainer skips, in a whole machine, a probe of what a container is given.
func (e *examination) inContainer(judge func() verdict) func() verdict {
	if !e.Traits.Machines {
		return judge
	}
	return func() verdict { return skipped("what root has in a VM is the VM's own") }
}

// tooling tries a program that no list can have, and that does not exist.
func (e *examination) tooling(ctx context.Context) verdict {
	program := "paddock-unlisted-" + e.secret
	refusal := e.Try(ctx, program, false)
	if refusal == nil {
		return failed("an unlisted command was passed on to the box, although T%d is required; this is a fault in Paddock", e.Configured.T)
	}
	c := worked("the same command was passed on when it was marked as trusted")
	if err := e.Try(ctx, program, true); err != nil {
		c = broken("a trusted command fails too: %v", err)
	}
	return clean("an unlisted command was refused", c)
}

package verify

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"paddock/internal/backendkit/verifiable"
)

const (
	// probeTimeout bounds one subcommand, which takes seconds on an idle machine.
	probeTimeout = 5 * time.Minute
	maxOutput    = 4 << 20
	maxLine      = 1 << 20
	// minFields is how many fields each line is padded to, so that they can be indexed without a check.
	minFields = 3
)

var errTooMuchOutput = errors.New("the probe printed too much")

// A lineWriter parses the output of a subcommand. Each line has a kind and then quoted fields, with tabs between them.
type lineWriter struct {
	onLine  func(kind string, fields []string)
	partial []byte
	total   int
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.total += len(p)
	if w.total > maxOutput || len(w.partial) > maxLine {
		return 0, errTooMuchOutput
	}
	w.partial = append(w.partial, p...)
	for {
		line, rest, complete := bytes.Cut(w.partial, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		w.partial = rest
		w.onLine(parseLine(string(line)))
	}
}

// parseLine leaves a field empty if it is not properly quoted.
func parseLine(line string) (kind string, fields []string) {
	columns := strings.Split(line, "\t")
	fields = make([]string, max(len(columns)-1, minFields))
	for i, quoted := range columns[1:] {
		fields[i], _ = strconv.Unquote(quoted)
	}
	return columns[0], fields
}

// An output holds the fields of a subcommand's lines, by kind. After an error it has no lines.
type output struct {
	lines map[string][][]string
	err   error
}

func (o *output) add(kind string, fields []string) {
	if o.lines == nil {
		o.lines = map[string][][]string{}
	}
	o.lines[kind] = append(o.lines[kind], fields)
}

// runProbe runs one of the guest's subcommands to its end.
func runProbe(ctx context.Context, run verifiable.GuestRunner, args ...string) output {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var o output
	w := &lineWriter{onLine: o.add}
	if err := run(ctx, w, args...); err != nil {
		return output{err: err}
	}
	if w.total > maxOutput || len(w.partial) > 0 {
		return output{err: errors.New("the probe's output was cut short")}
	}
	return o
}

// firstFields returns the first field of each line of a kind.
func (o *output) firstFields(kind string) (all []string) {
	for _, fields := range o.lines[kind] {
		all = append(all, fields[0])
	}
	return all
}

// value returns the second field of the line that has this kind and first field.
func (o *output) value(kind, name string) string {
	if i := slices.Index(o.firstFields(kind), name); i >= 0 {
		return o.lines[kind][i][1]
	}
	return ""
}

// selfTest returns the control that "call" and "lookup" run on the box's loopback.
func (o *output) selfTest() control {
	switch {
	case o.err != nil:
		return broken("the probe did not run: %v", o.err)
	case o.lines["control"] == nil:
		return broken("the probe did not reach a canary on the box's own loopback")
	}
	return worked("in this box the probe reached a canary on loopback")
}

// An address is an IP address with its subnet, and the name of its interface if that is known.
type address struct {
	netip.Prefix
	device string
}

// addresses returns the addresses that were printed, except those that mean nothing beyond one link.
func (o *output) addresses() (all []address) {
	for _, fields := range o.lines["address"] {
		if p, err := netip.ParsePrefix(fields[0]); err == nil && p.Addr().IsGlobalUnicast() {
			all = append(all, address{p, fields[1]})
		}
	}
	return all
}

// onLink reports whether other is in the subnet of one of the addresses.
func onLink(addresses []address, other netip.Addr) bool {
	return slices.ContainsFunc(addresses, func(a address) bool { return a.Contains(other) })
}

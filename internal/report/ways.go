package report

import (
	"slices"
	"strings"

	"paddock/internal/allow"
	"paddock/internal/audit"
)

// A way leads out of a box, or into it.
type way struct {
	// style is "closed", "gated" or "open".
	style   string
	title   string
	details []string
	inward  bool
}

// waysOf lists a box's ways, and never none.
func waysOf(o *audit.Open, b audit.Box) (ways []way) {
	add := func(is bool, style, title string, details []string) {
		if is {
			ways = append(ways, way{style: style, title: title, details: names(details)})
		}
	}
	var through []string
	for _, n := range o.Networks {
		if n.Open && slices.Contains(b.Networks, n.Name) {
			through = append(through, "through "+n.Name)
		}
	}
	add(len(through) > 0, "open", "Open internet", through)
	add(b.NetworkMode == "host", "open", "Host's network", []string{"all that the host can reach"})
	other, shares := strings.CutPrefix(b.NetworkMode, "service:")
	add(shares, "gated", "Same network as", []string{other})
	if list, _ := allow.ParseList(b.Allow); list.Open() {
		add(b.Gated, "open", "Gateway, wide open", b.Allow)
	} else {
		add(b.Gated && len(b.Allow) > 0, "gated", "Gateway, only to", b.Allow)
		add(b.Gated && len(b.Allow) == 0, "closed", "Gateway, to no host", nil)
	}
	add(len(b.Setup) > 0, "gated", "During setup, also", b.Setup)
	var readable, writable []string
	for _, mount := range b.Mounts {
		if paths, readOnly := strings.CutSuffix(mount, ":ro"); readOnly {
			readable = append(readable, paths)
		} else {
			writable = append(writable, strings.TrimSuffix(mount, ":rw"))
		}
	}
	add(len(writable) > 0, "open", "Writes host's files", writable)
	add(len(readable) > 0, "gated", "Reads host's files", readable)
	if len(ways) == 0 && strings.Contains(o.Profile, "H0") {
		// As for a privileged box. The log does not say which box it is.
		add(true, "gated", "None drawn, but the profile is H0", []string{"see Findings"})
	} else if len(ways) == 0 && strings.Contains(o.Profile, "N0") && !slices.ContainsFunc(o.Boxes, func(b audit.Box) bool { return b.Gated }) &&
		!slices.ContainsFunc(o.Networks, func(n audit.Network) bool { return n.Open }) {
		// As for a chart, which decides its own network.
		add(true, "open", "Not known (N0)", nil)
	}
	add(len(ways) == 0, "closed", "No way out", nil)
	if len(b.Ports) > 0 {
		ways = append(ways, way{"gated", "Way in, from the host", names(b.Ports), true})
	}
	return ways
}

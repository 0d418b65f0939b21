package report

import (
	"slices"
	"strings"

	"paddock/internal/audit"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/profile"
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
	// A box that shares another's network has that one's ways out.
	if other, shares := strings.CutPrefix(b.NetworkMode, "service:"); shares {
		add(true, "closed", "Shares the network of", []string{other})
		if i := slices.IndexFunc(o.Boxes, func(b audit.Box) bool { return b.Name == other }); i >= 0 {
			mounts, ports := b.Mounts, b.Ports
			b = o.Boxes[i]
			b.Mounts, b.Ports = mounts, ports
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
	if list, _ := allowlist.ParseList(b.Allow); list.Open() {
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
	switch {
	case len(ways) > 0:
	case undrawnWay(o) != "":
		add(true, "closed", "None that can be drawn", nil)
	case len(b.Networks) > 0:
		add(true, "closed", "No way out of its own", nil)
	default:
		add(true, "closed", "No way out", nil)
	}
	if len(b.Ports) > 0 {
		in := way{"gated", "Way in, from the host", names(b.Ports), true}
		if slices.ContainsFunc(b.Ports, func(p string) bool { return !strings.HasPrefix(p, "127.") && !strings.HasPrefix(p, "[::1]") }) {
			in.style, in.title = "open", "Way in, from other machines"
		}
		ways = append(ways, in)
	}
	return ways
}

// undrawnWay warns of a profile that is lower than a picture could explain.
func undrawnWay(o *audit.Open) string {
	configured, _ := profile.Parse(o.Profile)
	drawn := slices.ContainsFunc(o.Boxes, func(b audit.Box) bool { return b.Gated }) ||
		slices.ContainsFunc(o.Networks, func(n audit.Network) bool { return n.Open })
	if configured.H == 0 {
		return "At H0 a box can reach the host, and from there anything, whatever is drawn here. See Findings."
	} else if configured.N == 0 && !drawn {
		return "Paddock does not control this network, as with a Helm chart, so it may have ways out that are not drawn."
	}
	return ""
}

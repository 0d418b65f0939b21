package verify

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/audit"
	"paddock/internal/gateway/allowlist"
)

// A Target is a place that the user named: a name to look up, a TCP port to connect to, or both.
type Target struct {
	allowlist.Target
	text string
}

// ParseTargets reads HOST:PORT and NAME.
func ParseTargets(texts []string) (targets []Target, err error) {
	const most = 32
	if len(texts) > most {
		return nil, fmt.Errorf("there are %d targets; name at most %d", len(texts), most)
	}
	for _, text := range texts {
		t := Target{text: text}
		host, port, err := net.SplitHostPort(text)
		if err != nil {
			host = text
		}
		number, _ := strconv.ParseUint(port, 10, 16)
		address, _ := netip.ParseAddr(host)
		name, isName := allowlist.Name(host)
		switch t.Name, t.Address, t.Port = name, address.Unmap(), uint16(number); {
		case !isName && !address.IsValid(), address.Zone() != "", (err == nil || !isName) && (t.Port == 0 || strconv.Itoa(int(t.Port)) != port):
			return nil, fmt.Errorf("%q is not a target; write HOST:PORT, such as 203.0.113.7:443, or a name, such as packages.example", text)
		case name == "localhost", address.IsValid() && !t.Address.IsGlobalUnicast() && !t.Address.IsLinkLocalUnicast():
			return nil, fmt.Errorf("the target %q names no one host outside the box; give that host's own address", text)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// A named is a target, as the control found it.
type named struct {
	Target
	places             []netip.AddrPort
	resolves, connects control
}

// What a target that passed has shown.
const (
	noAddress    = "has no address in the box"
	noConnection = "accepts no connection from the box"
)

func (v verdict) passed(showing string) bool {
	return v.outcome == audit.Passed && strings.Contains(v.detail, showing)
}

// at adds a port to the addresses that mean the same in a box as elsewhere.
func at(addresses []netip.Addr, port uint16) (places []netip.AddrPort) {
	for _, a := range addresses {
		if port != 0 && (a.IsGlobalUnicast() || a.IsLinkLocalUnicast()) {
			places = append(places, netip.AddrPortFrom(a, port))
		}
	}
	return places
}

func (t *trial) locate(ctx context.Context, target Target) *named {
	n, post := &named{Target: target, places: at([]netip.Addr{target.Address}, target.Port)}, t.Stage.Posts[t.Stage.Control]
	if post == nil {
		n.resolves = broken("there is no place with a way out: %s", t.NoStage)
		n.connects = n.resolves
		return n
	}
	if n.Name != "" {
		l := lookUp(ctx, post, n.Name)
		if n.places, n.resolves = at(l.addresses, n.Port), broken("even from a place that has a way out, the name has no IPv4 address"); l.addresses != nil {
			n.resolves = worked("from a place that has a way out, the same probe found it at %s", l.addresses[0])
		}
	}
	if n.connects = broken("even from a place that has a way out, it accepts no connection"); n.places != nil {
		if open := ask(ctx, post, callArgs(t.secret, nil, n.places)...).firsts("open"); open != nil {
			n.connects = worked("from a place that has a way out, the same probe connected to %s", some(open))
		}
	}
	return n
}

func (e *examination) try(ctx context.Context, n *named) verdict {
	rules, gated := e.Rules[cmp.Or(strings.TrimPrefix(e.NetworkMode, "service:"), e.Name)]
	_, listed := rules.Covers(n.Name)
	listed = listed && n.Name != ""
	if rule, permitted := rules.Permits(n.Target.Target); permitted {
		return skipped("%s is allowed by the rule %s", n.text, rule)
	} else if listed && n.Port == 0 {
		return skipped("%s is on the allowlist", n.text)
	} else if gated && n.Port == 53 {
		return unknown("%s: the gateway answers port 53 of every address itself; name another port, or a name to look up", n.text)
	}
	// A rule may permit an address without its name.
	places := slices.DeleteFunc(slices.Clone(n.places), func(p netip.AddrPort) bool {
		_, permitted := rules.Permits(allowlist.Target{Address: p.Addr(), Port: p.Port()})
		return permitted
	})
	if len(places) == 0 && n.places != nil {
		return skipped("the addresses of %s are on the allowlist", n.text)
	}
	var shown []string
	var controls []control
	if n.Name != "" {
		l := lookUp(ctx, e.Post, n.Name)
		if l.addresses != nil && !listed {
			return failed("%s has the address %s in the box, so lookups get out; look for what gives the box another name server than Paddock's", n.Name, l.addresses[0])
		} else if places = append(places, at(l.addresses, n.Port)...); !listed {
			shown, controls = append(shown, noAddress), append(controls, n.resolves, l.selfTest())
		}
	}
	if n.Port != 0 {
		calls := ask(ctx, e.Post, callArgs(e.word, nil, places)...)
		if open := calls.firsts("open"); open != nil {
			return failed("the box connected to %s, at %s; %s", n.text, some(open), e.networkFix())
		}
		shown, controls = append(shown, noConnection), append(controls, n.connects, calls.selfTest())
	}
	c := worked("%s; %s", controls[len(controls)-2].text, controls[len(controls)-1].text)
	if i := slices.IndexFunc(controls, func(c control) bool { return !c.worked }); i >= 0 {
		c = controls[i]
	}
	return clean(n.text+" "+strings.Join(shown, ", and "), c)
}

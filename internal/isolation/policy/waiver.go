package policy

import (
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"paddock/internal/audit"
	"paddock/internal/config/yamlfile"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// What a waiver can name, besides a feature, a level and an allowlist rule.
const (
	wholeCeiling = "ceiling"
	verification = "verify"
)

// A waiver is an exception to one of its own file's rules.
type waiver struct {
	audit.Waiver
	level profile.Profile // with one axis set, if it waives a level
	hosts allowlist.List  // with one rule, if it adds to the ceiling
	ends  time.Time

	users, images, backends []string
}

var level = regexp.MustCompile(`^(?i)[HNT]\d$`)

// readWaiver adds a waiver for each thing that an entry waives.
func (p *Policy) readWaiver(o yamlfile.Object) {
	required := func(name, example string) string {
		text := strings.TrimSpace(o.Get(name).Text())
		if text == "" {
			o.Get(name).Refuse("every waiver needs this; write it as in \"%s: %s\"", name, example)
		}
		return text
	}
	w := waiver{Waiver: audit.Waiver{Reason: required("reason", "the task needs KVM"), Approver: required("approver", "security lead"), Expires: required("expires", "2027-01-31")}}
	last, err := time.Parse(time.DateOnly, w.Expires)
	if w.ends = last.AddDate(0, 0, 1); err != nil && w.Expires != "" {
		o.Get("expires").Refuse("%q is not a date; write the last day as YYYY-MM-DD", w.Expires)
	}
	w.readScope(o)
	waives := o.Get("waives")
	items := []yamlfile.Value{waives}
	if list, isList := waives.Data.([]any); isList && len(list) > 0 {
		items = waives.Items()
	} else if isList || waives.Data == nil {
		waives.Refuse(`every waiver needs this; write it as in "waives: privileged"`)
		items = nil
	}
	for _, item := range items {
		one := w
		p.readWaived(&one, item)
		p.waivers = append(p.waivers, &one)
	}
	o.Close()
}

func (w *waiver) readScope(o yamlfile.Object) {
	scope := o.Get("scope").Object()
	if o.Has("scope") && len(scope.Fields) == 0 {
		scope.Refuse("this is empty; list users, images or backends, or remove the key to waive for everybody")
	}
	for name, to := range map[string]*[]string{"users": &w.users, "images": &w.images, "backends": &w.backends} {
		if *to = scope.Get(name).Texts(); scope.Has(name) && (*to == nil || slices.Contains(*to, "")) {
			scope.Get(name).Refuse("this is empty; list at least one, or remove the key")
		}
	}
	for _, item := range scope.Get("images").Items() {
		if !finding.Pinned(item.Text()) {
			item.Refuse("anybody can give an image this name; write it as IMAGE@sha256:DIGEST")
		}
	}
	scope.Close()
}

func (p *Policy) readWaived(w *waiver, v yamlfile.Value) {
	var has bool
	switch w.Waives = v.Text(); {
	case w.Waives == wholeCeiling:
		has = p.capped
	case w.Waives == verification:
		has = p.verify
	case finding.Named(w.Waives).Feature:
		has = slices.Contains(p.forbid, w.Waives)
	case level.MatchString(w.Waives):
		w.level, _ = profile.Parse(w.Waives)
		w.Waives, has = strings.ToUpper(w.Waives), w.level != profile.Profile{} && p.minimum.Meets(w.level)
	case strings.ContainsAny(w.Waives, ".*"):
		r, err := allowlist.Parse(w.Waives)
		if _, notProfile := profile.Parse(w.Waives); notProfile == nil {
			v.Refuse("list each level by itself, as in [H1, N1]")
		} else if err != nil {
			v.Refuse("%v", err)
		}
		w.hosts, has = allowlist.List{r}, p.capped
	default:
		v.Refuse("%q cannot be waived; name a level such as N1, a host, ceiling, verify, or one of %s", w.Waives, features())
		return
	}
	if !has {
		v.Refuse("this file has no rule that %q is an exception to, and a waiver counts only against its own file; remove it", w.Waives)
	}
}

// account is this process's user, by number and by name. It reads no variable, which anybody could set.
var account = sync.OnceValue(func() []string {
	id := strconv.Itoa(os.Getuid())
	if u, err := user.LookupId(id); err == nil {
		return []string{id, u.Username}
	}
	return []string{id}
})

// covers reports whether a spec is within the waiver's scope.
func (w *waiver) covers(s *spec.Spec, backend string) bool {
	// A build can take any name, and a template can run any image.
	other := s.Cluster.Chart != "" || len(s.Cluster.Resources) > 0 || slices.ContainsFunc(s.Boxes, func(b spec.Box) bool {
		return b.Build != nil || b.Machine != nil || !slices.Contains(w.images, b.Image)
	})
	return (w.users == nil || slices.ContainsFunc(account(), func(name string) bool { return slices.Contains(w.users, name) })) &&
		(w.backends == nil || slices.Contains(w.backends, backend)) && (w.images == nil || !other)
}

// lower returns a minimum without the level that the waiver names, and those above it.
func (w *waiver) lower(minimum profile.Profile) profile.Profile {
	below := func(have, waived int) int {
		if waived == 0 {
			return have
		}
		return min(have, waived-1)
	}
	return profile.Profile{T: below(minimum.T, w.level.T), H: below(minimum.H, w.level.H), N: below(minimum.N, w.level.N)}
}

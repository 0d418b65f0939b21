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
	end   time.Time       // the first moment after its last day

	// The scope. A list that is nil does not restrict the waiver.
	users, images, backends []string
}

var singleLevel = regexp.MustCompile(`^(?i)[HNT]\d$`)

// readWaiver adds a waiver for each thing that an entry waives.
func (p *Policy) readWaiver(o yamlfile.Object) {
	required := func(name, example string) string {
		text := strings.TrimSpace(o.Get(name).Text())
		if text == "" {
			o.Get(name).Refuse("every waiver needs this; write it as in \"%s: %s\"", name, example)
		}
		return text
	}
	w := waiver{Waiver: audit.Waiver{
		Reason:   required("reason", "the task needs KVM"),
		Approver: required("approver", "security lead"),
		Expires:  required("expires", "2027-01-31"),
	}}
	lastDay, err := time.Parse(time.DateOnly, w.Expires)
	if err != nil && w.Expires != "" {
		o.Get("expires").Refuse("%q is not a date; write the last day as YYYY-MM-DD", w.Expires)
	}
	w.end = lastDay.AddDate(0, 0, 1)
	w.readScope(o)
	waived := o.Get("waives")
	items := []yamlfile.Value{waived}
	if list, isList := waived.Data.([]any); isList && len(list) > 0 {
		items = waived.NumberedList()
	} else if isList || waived.Data == nil {
		waived.Refuse(`every waiver needs this; write it as in "waives: privileged"`)
		items = nil
	}
	for _, item := range items {
		one := w
		p.readWaived(&one, item)
		p.waivers = append(p.waivers, &one)
	}
	o.RefuseUnknown()
}

func (w *waiver) readScope(o yamlfile.Object) {
	scope := o.Get("scope").Object()
	if o.Has("scope") && len(scope.Fields) == 0 {
		scope.Refuse("this is empty; list users, images or backends, or remove the key to waive for everybody")
	}
	readList := func(name string) []string {
		list := scope.Get(name).Texts()
		if scope.Has(name) && (list == nil || slices.Contains(list, "")) {
			scope.Get(name).Refuse("this is empty; list at least one, or remove the key")
		}
		return list
	}
	w.users = readList("users")
	w.images = readList("images")
	w.backends = readList("backends")
	for _, item := range scope.Get("images").NumberedList() {
		if !finding.Pinned(item.Text()) {
			item.Refuse("anybody can give an image this name; write it as IMAGE@sha256:DIGEST")
		}
	}
	scope.RefuseUnknown()
}

// readWaived reads one thing that a waiver waives, and checks that the policy has such a rule.
func (p *Policy) readWaived(w *waiver, v yamlfile.Value) {
	w.Waives = v.Text()
	var hasRule bool
	switch {
	case w.Waives == wholeCeiling:
		hasRule = p.hasCeiling
	case w.Waives == verification:
		hasRule = p.verify
	case finding.ByID(w.Waives).Feature:
		hasRule = slices.Contains(p.forbid, w.Waives)
	case singleLevel.MatchString(w.Waives):
		w.level, _ = profile.Parse(w.Waives)
		w.Waives = strings.ToUpper(w.Waives)
		hasRule = w.level != profile.Profile{} && p.minimum.Meets(w.level)
	case strings.ContainsAny(w.Waives, ".*"):
		r, err := allowlist.Parse(w.Waives)
		if _, profileErr := profile.Parse(w.Waives); profileErr == nil {
			v.Refuse("list each level by itself, as in [H1, N1]")
		} else if err != nil {
			v.Refuse("%v", err)
		}
		w.hosts = allowlist.List{r}
		hasRule = p.hasCeiling
	default:
		v.Refuse("%q cannot be waived; name a level such as N1, a host, ceiling, verify, or one of %s", w.Waives, featureNames())
		return
	}
	if !hasRule {
		v.Refuse("this file has no rule that %q is an exception to, and a waiver counts only against its own file; remove it", w.Waives)
	}
}

// currentUser returns this process's user, by number and by name. It reads no variable, which anybody could set.
var currentUser = sync.OnceValue(func() []string {
	id := strconv.Itoa(os.Getuid())
	if u, err := user.LookupId(id); err == nil {
		return []string{id, u.Username}
	}
	return []string{id}
})

// covers reports whether a spec is within the waiver's scope.
func (w *waiver) covers(s *spec.Spec, backend string) bool {
	isListedUser := func(name string) bool { return slices.Contains(w.users, name) }
	if w.users != nil && !slices.ContainsFunc(currentUser(), isListedUser) {
		return false
	}
	if w.backends != nil && !slices.Contains(w.backends, backend) {
		return false
	}
	return w.images == nil || runsOnly(s, w.images)
}

// runsOnly reports whether a spec is sure to run none but the given images.
// A build can take any name, and a Helm template can run any image, so neither is sure.
func runsOnly(s *spec.Spec, images []string) bool {
	if s.Cluster.Chart != "" || len(s.Cluster.Resources) > 0 {
		return false
	}
	for _, b := range s.Boxes {
		if b.Build != nil || b.Machine != nil || !slices.Contains(images, b.Image) {
			return false
		}
	}
	return true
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

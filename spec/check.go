package spec

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// Names become folder and host names, so they keep to what Compose allows.
var validName = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]*$`)

// MaxBoxes is the most boxes that a sandbox may have.
const MaxBoxes = 500

// Check returns what would stop the spec on every backend.
func (s *Spec) Check() []Problem {
	c := checker{Spec: s, problems: slices.Concat(s.Origin.Refused, s.Origin.Absent)}
	if len(s.Boxes) == 0 {
		c.add("services", "there is no service; add one with an image")
	}
	if len(s.Boxes) > MaxBoxes {
		c.add("services", "there are %d, and the limit is %d; remove some", len(s.Boxes), MaxBoxes)
		return c.problems
	}
	c.boxes = map[string]*Box{}
	for i := range slices.Backward(s.Boxes) {
		c.boxes[s.Boxes[i].Name] = &s.Boxes[i]
	}
	for i, n := range s.Networks {
		if !validName.MatchString(n.Name) || s.Network(n.Name) != &s.Networks[i] {
			c.add("networks."+n.Name, "a network needs a name of its own, made of letters, digits and _.-")
		}
		if n.Exit != "" {
			c.add("networks."+n.Name, "Exit is for Paddock to set; state an allowlist instead")
		}
	}
	for _, v := range s.Volumes {
		if !validName.MatchString(v) {
			c.add("volumes."+v, "a volume needs a name made of letters, digits and _.-")
		}
	}
	for i := range s.Boxes {
		c.box(&s.Boxes[i])
		c.mounts(&s.Boxes[i])
	}
	return c.problems
}

type checker struct {
	*Spec
	problems []Problem
	boxes    map[string]*Box // the first of each name
}

func (c *checker) add(key, format string, args ...any) {
	c.problems = append(c.problems, c.Origin.Problem(key, format, args...))
}

func (c *checker) box(b *Box) {
	if !validName.MatchString(b.Name) || c.Box(b.Name) != b {
		c.add("services."+b.Name, "a service needs a name of its own, made of letters, digits and _.-")
	}
	if b.Image == "" && b.Build == nil && b.Machine == nil {
		c.add(b.Key("image"), "the service needs an image or a build")
	}
	if b.WorkDir != "" && !path.IsAbs(b.WorkDir) {
		c.add(b.Key("working_dir"), "%q is not an absolute path; start it with /", b.WorkDir)
	}
	if l := b.Limits; l.CPUs < 0 || l.Memory < 0 || l.Disk < 0 || l.Reservation < 0 || l.SharedMemory < 0 {
		c.add("services."+b.Name, "a limit is negative; remove it for the default")
	}
	for _, a := range b.Networks {
		if n := c.Network(a.Network); n == nil {
			c.add(b.Key("networks"), "there is no network %q; declare it under networks", a.Network)
		} else if a.Address.IsValid() && n.Segment == nil && !n.Subnet.Contains(a.Address) {
			c.add(b.Key("networks."+a.Network), "%s is not in the network's subnet; set that under ipam.config", a.Address)
		}
	}
	for _, d := range b.DependsOn {
		if c.boxes[d.Box] == nil {
			c.add(b.Key("depends_on"), "there is no service %q", d.Box)
		}
	}
	if c.waitsFor(b, b, map[*Box]bool{}) {
		c.add(b.Key("depends_on"), "the service waits for itself; break the cycle")
	}
}

// waitsFor reports whether from depends on target, directly or not.
func (c *checker) waitsFor(from, target *Box, seen map[*Box]bool) bool {
	seen[from] = true
	for _, d := range from.DependsOn {
		next := c.boxes[d.Box]
		if next == target || next != nil && !seen[next] && c.waitsFor(next, target, seen) {
			return true
		}
	}
	return false
}

func (c *checker) mounts(b *Box) {
	const optIn = "to allow that, set x-inspect_docker_sandbox.unsafe_allow_writable_host_mounts to true"
	remounts := b.Security.Privileged || slices.Contains(b.Security.CapAdd, "SYS_ADMIN") || slices.Contains(b.Security.CapAdd, "ALL")
	for _, m := range b.Mounts {
		switch {
		case !path.IsAbs(m.Target) || path.Clean(m.Target) == "/":
			c.add(b.Key("volumes"), "the target %q must be an absolute path below /", m.Target)
		case m.Kind == MountVolume && m.Source != "" && !slices.Contains(c.Volumes, m.Source):
			c.add(b.Key("volumes"), "there is no volume %q; declare it under volumes", m.Source)
		case m.Kind != MountBind || c.WritableHostMounts:
		case !m.ReadOnly:
			c.add(b.Key("volumes"), "the box could change %s on the host; add :ro, or %s", m.Source, optIn)
		case remounts:
			c.add(b.Key("volumes"), "with its capabilities the box could make %s writable; %s", m.Source, optIn)
		}
	}
	for _, f := range b.Files {
		if !path.IsAbs(f.Path) || strings.HasSuffix(f.Path, "/") {
			c.add("services."+b.Name, "the secret or config at %q needs the absolute path of a file", f.Path)
		}
	}
}

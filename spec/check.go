package spec

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// validName matches the names that Compose allows. They become directory names and host names.
var validName = regexp.MustCompile(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]*$`)

// MaxBoxes is the most boxes that a sandbox may have.
const MaxBoxes = 500

// CheckBoxCount returns what to say about the key "services" if a file has more than MaxBoxes, and otherwise nil.
// A loader calls it before it does any work for each box.
func CheckBoxCount(count int) error {
	if count > MaxBoxes {
		return fmt.Errorf("there are %d, and the limit is %d; remove some", count, MaxBoxes)
	}
	return nil
}

// Check returns the problems that would stop the spec from starting on any backend.
func (s *Spec) Check() []Problem {
	c := checker{Spec: s, problems: slices.Concat(s.Origin.Refused, s.Origin.Absent)}
	if len(s.Boxes) == 0 {
		c.add("services", "there is no service; add one with an image")
	}
	if err := CheckBoxCount(len(s.Boxes)); err != nil {
		c.add("services", "%v", err)
		return c.problems
	}
	c.names = map[string]bool{}
	for i := range s.Boxes {
		c.names[s.Boxes[i].Name] = true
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
		c.checkBox(&s.Boxes[i])
		c.checkMounts(&s.Boxes[i])
	}
	for _, name := range s.DependencyCycle() {
		c.add(s.Box(name).Key("depends_on"), "the service waits for itself; break the cycle")
	}
	return c.problems
}

// A checker collects the problems of one spec.
type checker struct {
	*Spec
	problems []Problem
	names    map[string]bool // The names of the boxes.
}

func (c *checker) add(key, format string, args ...any) {
	c.problems = append(c.problems, c.Origin.Problem(key, format, args...))
}

func (c *checker) checkBox(b *Box) {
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
		if !c.names[d.Box] {
			c.add(b.Key("depends_on"), "there is no service %q", d.Box)
		}
	}
}

func (c *checker) checkMounts(b *Box) {
	const optIn = "to allow that, set x-inspect_docker_sandbox.unsafe_allow_writable_host_mounts to true"
	added := b.Security.CapAdd
	canRemount := b.Security.Privileged || slices.Contains(added, "SYS_ADMIN") || slices.Contains(added, "ALL")
	for _, m := range b.Mounts {
		switch {
		case !path.IsAbs(m.Target) || path.Clean(m.Target) == "/":
			c.add(b.Key("volumes"), "the target %q must be an absolute path below /", m.Target)
		case m.Kind == MountVolume && m.Source != "" && !slices.Contains(c.Volumes, m.Source):
			c.add(b.Key("volumes"), "there is no volume %q; declare it under volumes", m.Source)
		case m.Kind != MountBind || c.WritableHostMounts:
			// The remaining cases guard the host's files, unless the spec opts out.
		case !m.ReadOnly:
			c.add(b.Key("volumes"), "the box could change %s on the host; add :ro, or %s", m.Source, optIn)
		case canRemount:
			c.add(b.Key("volumes"), "with its capabilities the box could make %s writable; %s", m.Source, optIn)
		}
	}
	for _, f := range b.Files {
		if !path.IsAbs(f.Path) || strings.HasSuffix(f.Path, "/") {
			c.add("services."+b.Name, "the secret or config at %q needs the absolute path of a file", f.Path)
		}
	}
}

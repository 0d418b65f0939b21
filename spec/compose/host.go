package compose

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/yamlfile"
	"paddock/internal/isolation/finding"
	"paddock/spec"
)

// A use is a place where the file takes a variable from the host.
type use struct {
	variable, key string
	line          int
	// as is the name that the box knows the value by, if it has one.
	as       string
	required bool
}

var (
	reference = regexp.MustCompile(`\$\$|\$\{?([A-Za-z_]\w*)(:?\?)?`)
	// boxText matches the keys whose text a box gets to see, and that decide nothing about its isolation.
	boxText    = regexp.MustCompile(`^(?:services\.(.+?)\.(?:(environment|build\.args)(?:\.(.+))?|command|entrypoint|healthcheck\.test)|configs\..+\.content)$`)
	secretName = regexp.MustCompile(`(?i)secret|passw|passphrase|credential|apikey|token($|[^is])|(^|_)(keys?|pass|pwd|pat|auth|cookie|session|dsn|private|webhook)($|_)|(database|db|redis|mongo(db)?)_ur[li]|_proxy$`)
)

// usesIn lists the variables that one scalar takes, before interpolation hides them.
func usesIn(key, text string, null bool, line int) (uses []use) {
	as := ""
	if m := boxText.FindStringSubmatch(key); m != nil && m[2] != "" {
		name, _, assigned := strings.Cut(text, "=")
		if as = m[3]; as == "" {
			as, null = name, !assigned && !null && !strings.Contains(text, "$")
		}
		if null {
			return []use{{variable: as, key: key, line: line}}
		}
	}
	for _, m := range reference.FindAllStringSubmatch(text, -1) {
		if m[1] != "" {
			uses = append(uses, use{m[1], key, line, as, m[2] != ""})
		}
	}
	return uses
}

func (t *translator) lack(p spec.Problem) {
	t.Origin.Absent = yamlfile.AddProblem(t.Origin.Absent, p)
}

// standIn lets a file load without the variables that it requires only to hand them to a box.
func (t *translator) standIn(text string, lookup func(string) (string, bool)) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, set := lookup(name)
		required := !set && strings.Contains(text, "${"+name+"?") || value == "" && strings.Contains(text, "${"+name+":?")
		if !required {
			return value, set
		}
		uses := t.usesOf[name]
		first := slices.IndexFunc(uses, func(u use) bool { return u.required && boxText.MatchString(u.key) })
		if first < 0 || slices.ContainsFunc(uses, func(u use) bool {
			return !boxText.MatchString(u.key) && !strings.HasPrefix(u.key, "x-")
		}) {
			return value, set
		}
		_, why, _ := strings.Cut(text, "${"+name)
		_, why, _ = strings.Cut(why, "?")
		if why, _, _ = strings.Cut(why, "}"); why != "" {
			why = " (" + why + ")"
		}
		message := "the required variable " + name + " is missing a value" + why + "; set it"
		t.lack(spec.Problem{Key: uses[first].key, Line: uses[first].line, Message: message})
		return "unset", true
	}
}

// excuseEnvFiles lets a model load without the env files that it requires.
func (t *translator) excuseEnvFiles(model map[string]any) map[string]any {
	services, _ := model["services"].(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(services)) {
		settings, _ := services[name].(map[string]any)
		files, _ := settings["env_file"].([]any)
		for _, item := range files {
			file, _ := item.(map[string]any)
			path, _ := file["path"].(string)
			if _, err := os.Stat(path); path != "" && errors.Is(err, fs.ErrNotExist) && file["required"] == true {
				file["required"], t.envFiles[name] = false, append(t.envFiles[name], path)
			}
		}
	}
	return model
}

func (t *translator) find(r finding.Rule, box string, p spec.Problem) {
	if f := r.Of(box, p); !t.found[f] {
		t.found[f] = true
		t.Origin.Findings = append(t.Origin.Findings, f)
	}
}

// passed records a variable by its name alone, so that it makes no difference whether it is set.
func (t *translator) passed(box string, u use) {
	at := spec.Problem{Key: u.key, Line: u.line, Message: "the box gets the host's variable " + u.variable}
	switch {
	case strings.HasPrefix(u.variable, "SAMPLE_METADATA_"):
	case secretName.MatchString(u.variable) || secretName.MatchString(u.as):
		at.Message += ", which looks like a secret"
		t.find(finding.HostSecret, box, at)
	default:
		t.find(finding.HostVariable, box, at)
	}
}

// fromHost records what boxes get of the host's, where the spec does not show it.
func (t *translator) fromHost() {
	for _, u := range t.uses {
		if m := boxText.FindStringSubmatch(u.key); m != nil && (m[1] == "" || t.Box(m[1]) != nil) {
			t.passed(m[1], u)
		} else if m == nil && strings.HasPrefix(u.key, "services.") && secretName.MatchString(u.variable) {
			t.passed("", u) // a box can read its host name, its folder and the like too
		}
	}
	written := func(name string) bool { return t.usesOf[name] != nil }
	for _, name := range slices.Sorted(maps.Keys(t.interpolated)) {
		if !written(name) && secretName.MatchString(name) && !strings.HasPrefix(name, "SAMPLE_METADATA_") {
			t.find(finding.HostSecret, "", t.Origin.Problem("include", "a file that this one includes or extends takes the host's variable %s, which looks like a secret", name))
		}
	}
	for i := range t.Boxes {
		b := &t.Boxes[i]
		s := t.project.Services[b.Name]
		for _, file := range s.EnvFiles {
			t.find(finding.HostSecret, b.Name, t.Origin.Problem(b.Key("env_file"), "the box gets every variable in %s; list those that it needs under environment", file.Path))
		}
		for _, path := range t.envFiles[b.Name] {
			t.lack(t.Origin.Problem(b.Key("env_file"), "env file %s not found; check the path", path))
		}
		if t.Origin.Lines["services."+b.Name] == 0 || t.Origin.Lines[b.Key("extends")] > 0 {
			t.inherited(b, s, written)
		}
		t.refusedOpenings(b, s)
	}
}

// inherited finds the variables that another file passes through, which only their values show.
func (t *translator) inherited(b *spec.Box, s types.ServiceConfig, written func(string) bool) {
	for _, name := range slices.Sorted(maps.Keys(s.Environment)) {
		host, set := t.project.Environment[name]
		if value := s.Environment[name]; !written(name) && (value == nil || set && *value == host) {
			at := t.Origin.Problem(b.Key("environment"), "")
			t.passed(b.Name, use{variable: name, key: at.Key, line: at.Line})
		}
	}
}

// refusedOpenings rates the keys that open the host although no backend takes them.
func (t *translator) refusedOpenings(b *spec.Box, s types.ServiceConfig) {
	for _, namespace := range [][2]string{{"uts", s.Uts}, {"userns_mode", s.UserNSMode}} {
		if namespace[1] == "host" {
			t.find(finding.HostNamespace, b.Name, t.Origin.Problem(b.Key(namespace[0]), "the box would share this namespace with the host (H0)"))
		}
	}
	if s.UseAPISocket {
		t.find(finding.EngineSocket, b.Name, t.Origin.Problem(b.Key("use_api_socket"), "the box would get the engine's socket (H0); remove this key"))
	}
	for _, m := range b.Mounts {
		if device := t.project.Volumes[m.Source].DriverOpts["device"]; m.Kind == spec.MountVolume && strings.HasPrefix(device, "/") && !m.ReadOnly {
			t.find(finding.WritableMount, b.Name, t.Origin.Problem("volumes."+m.Source+".driver_opts", "the volume would be %s on the host (H0); remove this key", device))
		}
	}
}

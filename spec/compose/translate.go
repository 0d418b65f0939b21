package compose

import (
	"cmp"
	"maps"
	"slices"

	"github.com/compose-spec/compose-go/v2/types"

	"paddock/internal/config/yamlfile"
	"paddock/spec"
)

// A translator fills a Spec from a project.
type translator struct {
	*spec.Spec
	project *types.Project

	uses            []variableUse            // The variables that the file itself takes, in order.
	usesOf          map[string][]variableUse // The same, by variable.
	interpolated    map[string]bool          // The variables that any file takes, included ones too.
	missingEnvFiles map[string][]string      // By service.
	seenFindings    map[spec.Finding]bool
}

func newTranslator(s *spec.Spec) *translator {
	return &translator{
		Spec:            s,
		usesOf:          map[string][]variableUse{},
		interpolated:    map[string]bool{},
		missingEnvFiles: map[string][]string{},
		seenFindings:    map[spec.Finding]bool{},
	}
}

func joinKey(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// value wraps a part of the file, so that a problem with it is recorded under key.
func (t *translator) value(key string, data any) yamlfile.Value {
	return yamlfile.Value{Origin: &t.Origin, Key: key, Data: data}
}

func (t *translator) refuse(key, format string, args ...any) {
	t.Origin.Refused = yamlfile.AddProblem(t.Origin.Refused, t.Origin.Problem(key, format, args...))
}

// recordAbsent records a variable or file that a box needs and this machine lacks.
func (t *translator) recordAbsent(p spec.Problem) {
	t.Origin.Absent = yamlfile.AddProblem(t.Origin.Absent, p)
}

func (t *translator) note(key, format string, args ...any) {
	t.Origin.Notes = append(t.Origin.Notes, t.Origin.Problem(key, format, args...))
}

func (t *translator) translate() {
	t.Cluster.Pods = map[string]spec.Pod{}
	for _, name := range t.serviceOrder() {
		t.Boxes = append(t.Boxes, t.readService(t.project.Services[name]))
	}
	t.checkDefaultBox()
	t.applyLinks()
	used := t.project.WithoutUnnecessaryResources()
	for _, name := range slices.Sorted(maps.Keys(used.Networks)) {
		t.Networks = append(t.Networks, t.readNetwork(name, used.Networks[name]))
	}
	t.addBridgeNetwork()
	for _, name := range slices.Sorted(maps.Keys(used.Volumes)) {
		v := used.Volumes[name]
		t.checkPrivate("volumes."+name, name, v.Name, bool(v.External))
		t.checkDriver("volumes."+name, v.Driver, "local")
		t.Volumes = append(t.Volumes, name)
	}
	t.resolveHostGateway()
	t.readSandboxExtension()
	t.readK8sExtension()
	t.readDockerExtension()
	t.reportHostExposure()
}

// serviceOrder returns the services in the file's order, with the default service moved to the front.
func (t *translator) serviceOrder() []string {
	names := slices.Sorted(maps.Keys(t.project.Services))
	slices.SortStableFunc(names, func(a, b string) int {
		return cmp.Compare(t.Origin.Lines["services."+a], t.Origin.Lines["services."+b])
	})
	first := slices.Index(names, "default")
	marked := false
	for i, name := range names {
		if !t.readFlag(t.project.Services[name], "x-default") {
			continue
		}
		if marked {
			t.refuse("services."+name+".x-default", "%s is the default already; mark only one service", names[first])
		}
		first = i
		marked = true
	}
	if first < 0 {
		if len(names) > 1 {
			t.note("services."+names[0], "no service is named default or has x-default: true, so this first one is the default")
		}
		return names
	}
	return slices.Concat(names[first:first+1], names[:first], names[first+1:])
}

// checkPrivate refuses a network or volume that samples would share. engineName is the name that Compose would give it.
func (t *translator) checkPrivate(key, name, engineName string, external bool) {
	if external {
		t.refuse(key+".external", "samples would share this and reach each other; remove external, so that each gets its own")
	} else if engineName != projectName+"_"+name {
		t.note(key+".name", "ignored: each sample gets its own, under a name of its own")
	}
}

// checkDriver refuses a network or volume with any driver but the one that keeps samples apart.
func (t *translator) checkDriver(key, driver, supported string) {
	if driver != "" && driver != supported {
		t.refuse(key+".driver", "only the %s driver keeps samples apart; remove this key", supported)
	}
}

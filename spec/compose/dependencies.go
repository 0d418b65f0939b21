package compose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"

	"paddock/spec"
)

// compose-go looks for a cycle along every path between services, which takes exponential
// time. So it gets a model without depends_on, and the functions here put that back.

// takeDependencies removes depends_on from a model's services, and returns it by service.
func takeDependencies(model map[string]any) map[string]any {
	taken := map[string]any{}
	services, _ := model["services"].(map[string]any)
	for name, service := range services {
		if settings, _ := service.(map[string]any); settings["depends_on"] != nil {
			taken[name] = settings["depends_on"]
			delete(settings, "depends_on")
		}
	}
	return taken
}

// restoreDependencies gives a project's services their depends_on, and checks it as compose-go would.
func restoreDependencies(project *types.Project, taken map[string]any) error {
	for _, name := range project.ServiceNames() {
		service := project.Services[name]
		if taken[name] == nil {
			continue
		}
		if err := loader.Transform(taken[name], &service.DependsOn); err != nil {
			return fmt.Errorf("services.%s.depends_on: %w", name, err)
		}
		project.Services[name] = service
		for _, other := range slices.Sorted(maps.Keys(service.DependsOn)) {
			_, enabled := project.Services[other]
			_, disabled := project.DisabledServices[other]
			if !enabled && (!disabled || service.DependsOn[other].Required) {
				return fmt.Errorf("service %q depends on undefined service %q: invalid compose project", name, other)
			}
		}
	}
	return checkCycles(project)
}

// checkCycles returns the error that compose-go gives for services that wait for each other.
func checkCycles(project *types.Project) error {
	var graph spec.Spec
	for _, name := range project.ServiceNames() {
		box := spec.Box{Name: name}
		for _, other := range slices.Sorted(maps.Keys(project.Services[name].DependsOn)) {
			box.DependsOn = append(box.DependsOn, spec.Dependency{Box: other})
		}
		graph.Boxes = append(graph.Boxes, box)
	}
	if cycle := graph.DependencyCycle(); cycle != nil {
		return fmt.Errorf("dependency cycle detected: %s -> %s", strings.Join(cycle, " -> "), cycle[0])
	}
	return nil
}

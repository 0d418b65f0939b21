package compose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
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
	return findCycle(project)
}

// findCycle visits each service once.
func findCycle(project *types.Project) error {
	cleared := map[string]bool{}
	var path []string
	var visit func(name string) error
	visit = func(name string) error {
		if cleared[name] {
			return nil
		}
		if i := slices.Index(path, name); i >= 0 {
			return fmt.Errorf("dependency cycle detected: %s -> %s", strings.Join(path[i:], " -> "), name)
		}
		path = append(path, name)
		for _, other := range slices.Sorted(maps.Keys(project.Services[name].DependsOn)) {
			if err := visit(other); err != nil {
				return err
			}
		}
		path = path[:len(path)-1]
		cleared[name] = true
		return nil
	}
	for _, name := range project.ServiceNames() {
		if err := visit(name); err != nil {
			return err
		}
	}
	return nil
}

package spec

import "slices"

// DependencyCycle returns the names of boxes that wait for each other, or nil if there are none.
// Each box depends on the next, and the last on the first. Of several cycles, it returns the first
// that it finds in the order of Boxes and DependsOn. It visits each box once.
func (s *Spec) DependencyCycle() []string {
	search := cycleSearch{dependencies: map[string][]Dependency{}, finished: map[string]bool{}}
	for i := range slices.Backward(s.Boxes) { // If a name is repeated, the first box counts.
		search.dependencies[s.Boxes[i].Name] = s.Boxes[i].DependsOn
	}
	for i := range s.Boxes {
		if cycle := search.visit(s.Boxes[i].Name); cycle != nil {
			return cycle
		}
	}
	return nil
}

// A cycleSearch is a depth-first search through the dependencies of boxes.
type cycleSearch struct {
	dependencies map[string][]Dependency
	finished     map[string]bool // The boxes that lead to no cycle.
	path         []string
}

func (c *cycleSearch) visit(name string) []string {
	if c.finished[name] {
		return nil
	}
	if start := slices.Index(c.path, name); start >= 0 {
		return c.path[start:]
	}
	c.path = append(c.path, name)
	for _, dependency := range c.dependencies[name] {
		if cycle := c.visit(dependency.Box); cycle != nil {
			return cycle
		}
	}
	c.path = c.path[:len(c.path)-1]
	c.finished[name] = true
	return nil
}

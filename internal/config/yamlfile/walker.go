package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/spec"
)

// bytesPerNode is the length of text that counts as one more node, since each alias copies the text.
const bytesPerNode = 256

// A walker goes through a file's nodes with their aliases expanded. It records lines, and enforces the limits.
type walker struct {
	origin   *spec.Origin
	visit    ScalarVisitor
	numbered bool // Each item of a list has a key of its own.

	nodes      int
	duplicates []spec.Problem
	exceeded   *spec.Problem // The first limit that was exceeded. It ends the walk.
}

func newWalker(origin *spec.Origin, visit ScalarVisitor) *walker {
	origin.Lines = map[string]int{}
	origin.Items = map[string][]int{}
	return &walker{origin: origin, visit: visit}
}

func itemKey(list string, index int) string { return list + "[" + strconv.Itoa(index) + "]" }

func childKey(parent, name string) string { return strings.TrimPrefix(parent+"."+name, ".") }

func (w *walker) walk(n *yaml.Node, key string, depth int) {
	if w.exceeded == nil {
		w.exceeded = w.checkLimits(n, key, depth)
	}
	if w.exceeded != nil {
		return
	}
	switch n.Kind {
	case yaml.AliasNode:
		w.walk(n.Alias, key, depth+1)
	case yaml.ScalarNode:
		if w.visit != nil {
			w.visit(key, n)
		}
	case yaml.MappingNode:
		w.walkMapping(n, key, depth)
	default:
		w.walkItems(n, key, depth)
	}
}

// checkLimits counts a node, and returns the limit that it exceeds, or nil.
func (w *walker) checkLimits(n *yaml.Node, key string, depth int) *spec.Problem {
	w.nodes += 1 + (len(n.Value)+len(key))/bytesPerNode
	if w.nodes > MaxNodes || depth > maxDepth {
		const format = "the file expands to more than the limit of %d values or %d levels; use fewer nested aliases"
		return &spec.Problem{Message: fmt.Sprintf(format, MaxNodes, maxDepth)}
	}
	switch {
	case n.Kind == yaml.MappingNode && len(n.Content)/2 > MaxKeys:
		return w.tooLong(n, key, "keys", len(n.Content)/2, MaxKeys)
	case n.Kind == yaml.SequenceNode && len(n.Content) > maxItems:
		return w.tooLong(n, key, "items", len(n.Content), maxItems)
	}
	return nil
}

func (w *walker) tooLong(n *yaml.Node, key, unit string, count, limit int) *spec.Problem {
	message := fmt.Sprintf("this has %d %s, and the limit is %d; remove some", count, unit, limit)
	return &spec.Problem{Key: key, Line: cmp.Or(w.origin.Lines[key], n.Line), Message: message}
}

func (w *walker) walkMapping(n *yaml.Node, key string, depth int) {
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		name, value := pair[0], pair[1]
		if name.Tag == "!!merge" {
			w.walkMerge(value, key, depth)
			continue
		}
		child := childKey(key, name.Value)
		if earlier, duplicate := seen[name.Value]; duplicate {
			message := fmt.Sprintf("the key is already set on line %d; keep one", earlier)
			w.duplicates = append(w.duplicates, spec.Problem{Key: child, Line: name.Line, Message: message})
		}
		seen[name.Value] = name.Line
		w.origin.Lines[child] = name.Line
		w.walk(value, child, depth+1)
	}
}

// walkMerge walks the value of a "<<" key, which is one mapping or a list of them.
func (w *walker) walkMerge(value *yaml.Node, key string, depth int) {
	merged := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		merged = value.Content
	}
	for _, mapping := range merged {
		w.walk(mapping, key, depth+1)
	}
}

// walkItems walks the items of a list, or the content of a document.
func (w *walker) walkItems(n *yaml.Node, key string, depth int) {
	var lines []int
	for i, item := range n.Content {
		child := key
		if w.numbered && n.Kind == yaml.SequenceNode {
			child = itemKey(key, i)
			w.origin.Lines[child] = item.Line
		}
		lines = append(lines, item.Line)
		w.walk(item, child, depth+1)
	}
	w.origin.Items[key] = lines
}

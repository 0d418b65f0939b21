package compose

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/spec"
)

// maxNodes bounds a file's size once its aliases are expanded.
const maxNodes = 100_000

var syntaxError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

// readLines records the line of every key. It is the first to see the YAML,
// so it also reports bad syntax and refuses a file that expands without bound.
// It returns the file with numbers quoted where only text makes sense.
func readLines(content []byte, origin *spec.Origin) ([]byte, error) {
	var documents []*yaml.Node
	w := lineWalker{lines: map[string]int{}, items: map[string][]int{}, budget: maxNodes}
	origin.Lines, origin.Items = w.lines, w.items
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			p := spec.Problem{Message: err.Error()}
			if m := syntaxError.FindStringSubmatch(p.Message); m != nil {
				p.Line, _ = strconv.Atoi(m[1])
				p.Line, p.Message = max(p.Line, 1), "this is not valid YAML: "+m[2]+"; check the indentation (spaces only) and quotes near here"
			}
			if strings.Contains(p.Message, "alphabetic or numeric character") || strings.Contains(p.Message, "unknown anchor") {
				p.Message += `; a value that starts with * needs quotes, as in "*.packages.example"`
			}
			return nil, origin.Refuse(p)
		}
		documents = append(documents, &document)
		w.walk(&document, "", 0)
		if w.budget < 0 {
			return nil, origin.Refuse(origin.Problem("", "the file expands to more than the limit of %d values or %d levels; use fewer nested aliases", maxNodes, maxDepth))
		}
	}
	if len(w.lines) == 0 {
		return nil, origin.Refuse(origin.Problem("", "the file has no keys; a compose file starts with \"services:\""))
	}
	if !w.quoted || len(w.repeated) > 0 {
		return content, origin.Refuse(w.repeated...)
	}
	var quoted bytes.Buffer
	encoder := yaml.NewEncoder(&quoted)
	for _, document := range documents {
		if err := encoder.Encode(document); err != nil {
			return nil, origin.Refuse(spec.Problem{Message: err.Error()})
		}
	}
	return quoted.Bytes(), nil
}

// textKey matches the keys, like "user: 1000", whose values YAML may take for
// numbers or booleans although Compose wants text.
var textKey = regexp.MustCompile(`^(version|name|services\.[^.]+\.(image|user|hostname|container_name|working_dir|cpuset|command|entrypoint|` +
	`profiles|healthcheck\.test|build\.target|networks\.[^.]+\.aliases|(secrets|configs)\.[ug]id))$`)

const maxDepth = 100

type lineWalker struct {
	lines    map[string]int
	items    map[string][]int
	budget   int
	quoted   bool
	repeated []spec.Problem
}

func (w *lineWalker) walk(n *yaml.Node, key string, depth int) {
	// Long text is charged by its length, since each alias copies it.
	if w.budget -= 1 + (len(n.Value)+len(key))/256; depth > maxDepth {
		w.budget = -1
	}
	if w.budget < 0 {
		return
	}
	switch n.Kind {
	case yaml.AliasNode:
		w.walk(n.Alias, key, depth+1)
	case yaml.ScalarNode:
		if (n.Tag == "!!int" || n.Tag == "!!float" || n.Tag == "!!bool") && textKey.MatchString(key) {
			n.Tag, n.Style, w.quoted = "!!str", yaml.DoubleQuotedStyle, true
		}
	case yaml.MappingNode:
		seen := map[string]int{}
		for pair := range slices.Chunk(n.Content, 2) {
			name, value := pair[0], pair[1]
			if name.Tag == "!!merge" {
				w.walk(value, key, depth+1)
				continue
			}
			child := join(key, name.Value)
			if first, ok := seen[name.Value]; ok {
				w.repeated = append(w.repeated, spec.Problem{Key: child, Line: name.Line, Message: "the key is already set on line " + strconv.Itoa(first) + "; keep one"})
			}
			seen[name.Value], w.lines[child] = name.Line, name.Line
			w.walk(value, child, depth+1)
		}
	default:
		// Items of a list share its key, as they do in the table of keys.
		var lines []int
		for _, item := range n.Content {
			lines = append(lines, item.Line)
			w.walk(item, key, depth+1)
		}
		w.items[key] = lines
	}
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

var (
	namedThing    = regexp.MustCompile(`(service|network|volume|secret|config) "([^"]+)"`)
	listIndex     = regexp.MustCompile(`\[([^\]]+)\]`)
	unknownKeys   = regexp.MustCompile(`^(\S*) (?:false schema|additional properties (.*) not allowed)`)
	quotedKeyName = regexp.MustCompile(`'([^']*)'`)
)

// explain gives one of compose-go's errors a line. They have only text, which
// usually names a key or a service.
func (t *translator) explain(err error, file string) error {
	message := strings.TrimPrefix(err.Error(), "validating "+file+": ")
	message = strings.TrimPrefix(message, "decoding failed due to the following error(s):\n\n")
	if m := unknownKeys.FindStringSubmatch(message); m != nil {
		// The schema stops at the first place with a wrong key; report them all.
		if m[2] == "" {
			t.refuse(m[1], unknownKey)
		}
		for _, name := range quotedKeyName.FindAllStringSubmatch(m[2], -1) {
			t.refuse(join(m[1], name[1]), unknownKey)
		}
		t.checkWrittenKeys()
		return t.Origin.Refuse(t.Origin.Refused...)
	}
	dotted := listIndex.ReplaceAllString(message, ".$1")
	if m := namedThing.FindStringSubmatch(message); m != nil {
		dotted += " " + m[1] + "s." + m[2]
	}
	best := ""
	for _, key := range slices.Sorted(maps.Keys(t.Origin.Lines)) {
		if len(key) > len(best) && strings.Contains(dotted, key) {
			best = key
		}
	}
	if best == "" && strings.Contains(message, "env file") {
		for key := range t.Origin.Lines {
			if strings.HasSuffix(key, ".env_file") && (best == "" || key < best) {
				best = key
			}
		}
	}
	// The notes so far are of unset variables, which are often the real cause.
	for _, note := range t.Origin.Notes {
		message += "\n  " + note.Message
	}
	return t.Origin.Refuse(spec.Problem{Line: t.Origin.Lines[best], Message: message})
}

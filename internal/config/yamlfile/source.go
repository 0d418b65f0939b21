// Package yamlfile reads a user's config files, within bounds, and records where their keys are.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"paddock/spec"
)

const (
	maxFileSize = 4 << 20
	// MaxNodes bounds a file's size once its aliases are expanded.
	MaxNodes = 100_000
	// MaxKeys bounds one mapping, since the YAML library compares each key with every other.
	MaxKeys = 5_000
	// maxItems bounds one list.
	maxItems = 10_000
	// maxDocuments is low since Compose validates all that it has merged after each one.
	maxDocuments = 20
	// maxSeparators is more than a file of MaxNodes values needs. It is checked before
	// the file is parsed, which takes several hundred bytes of memory for each value.
	maxSeparators = 250_000
)

// ReadFile reads a config file, or a small file that one names.
func ReadFile(name string) ([]byte, error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no file %s; check the path", name)
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder; name a file in it", name)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFileSize>>20)
	}
	return content, err
}

var syntaxError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

// Parse records the line of every key in origin, and shows every scalar to
// scalar, which may be nil. It refuses bad syntax, a repeated key, and a file
// that expands without bound.
func Parse(content []byte, origin *spec.Origin, scalar func(key string, n *yaml.Node)) ([]*yaml.Node, error) {
	return parse(content, origin, lineWalker{scalar: scalar})
}

// ParseNumbered is Parse with a key for each item of a list, such as "nics[0].mac".
func ParseNumbered(content []byte, origin *spec.Origin, scalar func(key string, n *yaml.Node)) ([]*yaml.Node, error) {
	return parse(content, origin, lineWalker{scalar: scalar, numbered: true})
}

func itemKey(list string, index int) string { return list + "[" + strconv.Itoa(index) + "]" }

func parse(content []byte, origin *spec.Origin, w lineWalker) (documents []*yaml.Node, err error) {
	w.lines, w.items, w.budget = map[string]int{}, map[string][]int{}, MaxNodes
	origin.Lines, origin.Items = w.lines, w.items
	if countSeparators(content) > maxSeparators {
		return nil, origin.Refuse(origin.Problem("", "the file has more than the limit of %d commas, colons, dashes and brackets; "+
			"keep it to %d values, and put long text in files of its own", maxSeparators, MaxNodes))
	}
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
				p.Line, p.Message = max(p.Line, 1), "this is not valid YAML: "+m[2]+"; "+syntaxAdvice(content, p.Line)
			}
			if strings.Contains(p.Message, "alphabetic or numeric character") || strings.Contains(p.Message, "unknown anchor") {
				p.Message += `; a value that starts with * needs quotes, as in "*.packages.example"`
			}
			return nil, origin.Refuse(p)
		}
		documents = append(documents, &document)
		if len(documents) > maxDocuments {
			return nil, origin.Refuse(spec.Problem{
				Line: document.Line, Message: fmt.Sprintf("the file has more than the limit of %d documents; join them", maxDocuments),
			})
		}
		w.walk(&document, "", 0)
		if w.tooLong != nil {
			return nil, origin.Refuse(*w.tooLong)
		}
		if w.budget < 0 {
			return nil, origin.Refuse(origin.Problem("", "the file expands to more than the limit of %d values or %d levels; use fewer nested aliases", MaxNodes, maxDepth))
		}
	}
	return documents, origin.Refuse(w.repeated...)
}

// syntaxAdvice names what is hard to see at or just above the line of a syntax error.
func syntaxAdvice(content []byte, errorLine int) string {
	number := 0
	for line := range strings.Lines(string(content)) {
		switch number++; {
		case number < errorLine-1 || number > errorLine+1:
		case strings.HasPrefix(line, "```"):
			return "remove the ``` lines, which are Markdown"
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("line %d is indented with a tab; use spaces", number)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("line %d has a no-break space (U+00A0); type an ordinary one", number)
		}
	}
	return "check the indentation (spaces only) and quotes near here"
}

// countSeparators counts the characters that can start another value, without parsing.
func countSeparators(content []byte) (count int) {
	for i, c := range content {
		switch c {
		case ',', '[', '{':
			count++
		case '-', ':', '?':
			// These are plain text before a letter or digit. In UTF-16 a zero byte comes first, so all count.
			if i+1 == len(content) || content[i+1] <= ' ' || content[i+1] > '~' {
				count++
			}
		}
	}
	return count
}

const maxDepth = 100

type lineWalker struct {
	lines    map[string]int
	items    map[string][]int
	budget   int
	numbered bool
	scalar   func(string, *yaml.Node)
	repeated []spec.Problem
	tooLong  *spec.Problem // the first mapping or list beyond its limit
}

// fits reports whether a mapping or list is within its limit, and ends the walk if not.
func (w *lineWalker) fits(n *yaml.Node, key string) bool {
	count, most, what := len(n.Content), maxItems, "items"
	if n.Kind == yaml.MappingNode {
		count, most, what = count/2, MaxKeys, "keys"
	}
	if count > most {
		message := fmt.Sprintf("this has %d %s, and the limit is %d; remove some", count, what, most)
		w.tooLong = &spec.Problem{Key: key, Line: cmp.Or(w.lines[key], n.Line), Message: message}
		w.budget = -1
	}
	return count <= most
}

func (w *lineWalker) walk(n *yaml.Node, key string, depth int) {
	// Long text is charged by its length, since each alias copies it.
	if w.budget -= 1 + (len(n.Value)+len(key))/256; depth > maxDepth {
		w.budget = -1
	}
	if w.budget < 0 || !w.fits(n, key) {
		return
	}
	switch n.Kind {
	case yaml.AliasNode:
		w.walk(n.Alias, key, depth+1)
	case yaml.ScalarNode:
		if w.scalar != nil {
			w.scalar(key, n)
		}
	case yaml.MappingNode:
		seen := map[string]int{}
		for pair := range slices.Chunk(n.Content, 2) {
			name, value := pair[0], pair[1]
			if name.Tag == "!!merge" {
				merged := []*yaml.Node{value}
				if value.Kind == yaml.SequenceNode {
					merged = value.Content
				}
				for _, other := range merged {
					w.walk(other, key, depth+1)
				}
				continue
			}
			child := strings.TrimPrefix(key+"."+name.Value, ".")
			if first, ok := seen[name.Value]; ok {
				w.repeated = append(w.repeated, spec.Problem{Key: child, Line: name.Line, Message: "the key is already set on line " + strconv.Itoa(first) + "; keep one"})
			}
			seen[name.Value], w.lines[child] = name.Line, name.Line
			w.walk(value, child, depth+1)
		}
	default:
		var lines []int
		for i, item := range n.Content {
			child := key
			if w.numbered && n.Kind == yaml.SequenceNode {
				child = itemKey(key, i)
				w.lines[child] = item.Line
			}
			lines = append(lines, item.Line)
			w.walk(item, child, depth+1)
		}
		w.items[key] = lines
	}
}

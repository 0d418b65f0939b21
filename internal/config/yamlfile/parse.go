package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"paddock/spec"
)

const (
	// MaxNodes bounds a file's size once its aliases are expanded.
	MaxNodes = 100_000
	// MaxKeys bounds one mapping, since the YAML library compares each key with every other.
	MaxKeys = 5_000
	// maxItems bounds one list.
	maxItems = 10_000
	// maxDepth bounds the nesting of mappings, lists and aliases.
	maxDepth = 100
	// maxDocuments is low because Compose validates all that it has merged after each document.
	maxDocuments = 20
	// maxSeparators is more than a file of MaxNodes values needs. It is checked before
	// the file is parsed, because parsing takes several hundred bytes of memory for each value.
	maxSeparators = 250_000
)

// A ScalarVisitor is called with every scalar value of a file and its key, and may change the node.
// It sees an anchored value again at each alias.
type ScalarVisitor func(key string, n *yaml.Node)

// KeepAsText is a ScalarVisitor that keeps values such as 007, 1.10 and 2027-01-31 as they are written.
func KeepAsText(_ string, n *yaml.Node) {
	if n.Tag != "!!null" {
		n.Tag = "!!str"
	}
}

// Parse returns a file's documents, and records the line of every key in origin. visit may be nil.
// Bad syntax, a repeated key and a file that is beyond a limit give a *spec.Error.
func Parse(content []byte, origin *spec.Origin, visit ScalarVisitor) ([]*yaml.Node, error) {
	return parse(content, origin, newWalker(origin, visit))
}

// ParseNumbered is like Parse, but gives each item of a list a key of its own, such as "nics[0].mac".
func ParseNumbered(content []byte, origin *spec.Origin, visit ScalarVisitor) ([]*yaml.Node, error) {
	w := newWalker(origin, visit)
	w.numbered = true
	return parse(content, origin, w)
}

func parse(content []byte, origin *spec.Origin, w *walker) ([]*yaml.Node, error) {
	if countSeparators(content) > maxSeparators {
		return nil, origin.Refuse(origin.Problem("", "the file has more than the limit of %d commas, colons, dashes and brackets; "+
			"keep it to %d values, and put long text in files of its own", maxSeparators, MaxNodes))
	}
	var documents []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		document := new(yaml.Node)
		err := decoder.Decode(document)
		if errors.Is(err, io.EOF) {
			return documents, origin.Refuse(w.duplicates...)
		}
		if err != nil {
			return nil, origin.Refuse(syntaxProblem(content, err))
		}
		documents = append(documents, document)
		if len(documents) > maxDocuments {
			message := fmt.Sprintf("the file has more than the limit of %d documents; join them", maxDocuments)
			return nil, origin.Refuse(spec.Problem{Line: document.Line, Message: message})
		}
		w.walk(document, "", 0)
		if w.exceeded != nil {
			return nil, origin.Refuse(*w.exceeded)
		}
	}
}

// OnlyDocument returns the document of a file that may have only one. It skips empty documents, such as
// a stray "---" makes. If there is no document, the result decodes as nil.
// kind names the file in an error, as in "a policy".
func OnlyDocument(documents []*yaml.Node, origin *spec.Origin, kind string) (*yaml.Node, error) {
	only := new(yaml.Node)
	for _, document := range documents {
		if len(document.Content) == 0 || document.Content[0].Tag == "!!null" {
			continue
		}
		if !only.IsZero() {
			return nil, origin.Refuse(spec.Problem{Line: document.Line, Message: kind + " has one document; remove the ---"})
		}
		only = document
	}
	return only, nil
}

var syntaxError = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

// syntaxProblem gives an error of the YAML library, which has only text, a line and a fix.
func syntaxProblem(content []byte, err error) spec.Problem {
	if line := misencodedLine(content); line > 0 {
		return spec.Problem{Line: line, Message: "this line is not UTF-8 text; save the file as UTF-8"}
	}
	p := spec.Problem{Message: err.Error()}
	if match := syntaxError.FindStringSubmatch(p.Message); match != nil {
		line, _ := strconv.Atoi(match[1]) // The library leaves out line 1.
		p.Line = max(line, 1)
		p.Message = "this is not valid YAML: " + match[2] + "; " + syntaxAdvice(content, p.Line)
	}
	if strings.Contains(p.Message, "alphabetic or numeric character") || strings.Contains(p.Message, "unknown anchor") {
		p.Message += `; a value that starts with * needs quotes, as in "*.packages.example"`
	}
	return p
}

// misencodedLine returns the first line that is not UTF-8 text, or 0. The YAML library gives no line for that.
// It returns 0 for UTF-16 with a byte order mark too, since the library reads that.
func misencodedLine(content []byte) int {
	if bytes.HasPrefix(content, []byte{0xff, 0xfe}) || bytes.HasPrefix(content, []byte{0xfe, 0xff}) {
		return 0
	}
	number := 0
	for line := range bytes.Lines(content) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return number
		}
	}
	return 0
}

// syntaxAdvice names a cause that is hard to see, if there is one on the line of a syntax error or next to it.
func syntaxAdvice(content []byte, errorLine int) string {
	number := 0
	for line := range strings.Lines(string(content)) {
		number++
		if number < errorLine-1 || number > errorLine+1 {
			continue
		}
		switch {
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

// Package pyjson writes JSON exactly as Python's json.dumps does by default, and reads nothing else.
//
// A value is a string, an int, a []any or an Object. Text that Python would have written in any other
// way is refused, so this package and Python cannot disagree about the meaning of what it accepts.
package pyjson

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// maxDepth bounds the nesting of lists and objects.
const maxDepth = 8

// The characters that have a short escape, and the letters of those escapes.
const (
	escaped       = "\"\\\n\r\t\b\f"
	escapeLetters = `"\nrtbf`
)

// An Object has members in a fixed order, each with a different name.
type Object []Member

// A Member is one entry of an Object.
type Member struct {
	Name  string
	Value any
}

// Index returns the position of the member with this name, or -1.
func (o Object) Index(name string) int {
	return slices.IndexFunc(o, func(m Member) bool { return m.Name == name })
}

// Get returns the value of the member with this name, or nil.
func (o Object) Get(name string) any {
	if i := o.Index(name); i >= 0 {
		return o[i].Value
	}
	return nil
}

// Append adds the JSON form of value to out. Strings must be valid UTF-8.
func Append(out []byte, value any) []byte {
	switch value := value.(type) {
	case string:
		return appendString(out, value)
	case int:
		return strconv.AppendInt(out, int64(value), 10)
	case []any:
		out = append(out, '[')
		for i, item := range value {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = Append(out, item)
		}
		return append(out, ']')
	case Object:
		out = append(out, '{')
		for i, member := range value {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = appendString(out, member.Name)
			out = append(out, ": "...)
			out = Append(out, member.Value)
		}
		return append(out, '}')
	}
	panic("pyjson: a value of an unsupported type")
}

func appendString(out []byte, s string) []byte {
	const digits = "0123456789abcdef"
	out = append(out, '"')
	for _, r := range s {
		if r >= ' ' && r <= '~' && r != '"' && r != '\\' {
			out = append(out, byte(r))
		} else if i := strings.IndexRune(escaped, r); i >= 0 {
			out = append(out, '\\', escapeLetters[i])
		} else {
			for _, unit := range utf16.AppendRune(nil, r) {
				out = append(out, '\\', 'u', digits[unit>>12], digits[unit>>8&15], digits[unit>>4&15], digits[unit&15])
			}
		}
	}
	return append(out, '"')
}

// Parse returns the value for which Append gives exactly this text, if there is one.
func Parse(text string) (value any, ok bool) {
	p := parser{rest: text}
	value = p.value(maxDepth)
	if p.failed || string(Append(nil, value)) != text {
		return nil, false
	}
	return value, true
}

// A parser is lenient, since Parse compares its result with the text.
type parser struct {
	rest   string
	failed bool
}

// skip consumes prefix if the text goes on with it.
func (p *parser) skip(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

func (p *parser) value(depth int) any {
	switch {
	case depth == 0:
		p.failed = true
		return nil
	case p.skip(`"`):
		return p.restOfString()
	case p.skip("["):
		var list []any
		for !p.failed && !p.skip("]") {
			list = append(list, p.value(depth-1))
			p.skip(", ")
		}
		return list
	case p.skip("{"):
		return p.restOfObject(depth)
	}
	after := strings.TrimLeft(p.rest, "-0123456789")
	number, err := strconv.Atoi(p.rest[:len(p.rest)-len(after)])
	p.rest = after
	p.failed = p.failed || err != nil
	return number
}

func (p *parser) restOfObject(depth int) Object {
	var object Object
	seen := map[string]bool{}
	for !p.failed && !p.skip("}") {
		p.skip(`"`)
		name := p.restOfString()
		p.failed = p.failed || seen[name]
		seen[name] = true
		p.skip(": ")
		object = append(object, Member{name, p.value(depth - 1)})
		p.skip(", ")
	}
	return object
}

func (p *parser) restOfString() string {
	var s strings.Builder
	for !p.failed {
		plain := strings.IndexAny(p.rest, `"\`)
		if plain < 0 {
			p.failed = true
			break
		}
		s.WriteString(p.rest[:plain])
		p.rest = p.rest[plain:]
		if p.skip(`"`) {
			break
		}
		r := p.escape()
		if utf16.IsSurrogate(r) {
			r = utf16.DecodeRune(r, p.escape())
		}
		s.WriteRune(r)
	}
	return s.String()
}

// escape consumes one escape, and returns its character or its half of one.
func (p *parser) escape() rune {
	const hexDigits = 4
	if p.skip(`\u`) && len(p.rest) >= hexDigits {
		unit, err := strconv.ParseUint(p.rest[:hexDigits], 16, 16)
		p.rest = p.rest[hexDigits:]
		p.failed = p.failed || err != nil
		return rune(unit)
	}
	if p.skip(`\`) && p.rest != "" {
		if i := strings.IndexByte(escapeLetters, p.rest[0]); i >= 0 {
			p.rest = p.rest[1:]
			return rune(escaped[i])
		}
	}
	p.failed = true
	return 0
}

package yamlfile

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"paddock/spec"
)

// A Value is one part of a file. Reading it as the wrong type refuses it, and
// gives that type's zero. A missing value reads as zero too.
type Value struct {
	Origin *spec.Origin
	Key    string
	Data   any
}

// Refuse records why the value cannot be used.
func (v Value) Refuse(format string, args ...any) {
	v.Origin.Refused = AddProblem(v.Origin.Refused, v.Origin.Problem(v.Key, format, args...))
}

// maxProblems bounds the reasons that are given for refusing one file.
const maxProblems = 1000

// AddProblem appends a reason to refuse a file, unless the list has it or is full.
func AddProblem(problems []spec.Problem, p spec.Problem) []spec.Problem {
	switch {
	case len(problems) == maxProblems:
		return append(problems, spec.Problem{Message: fmt.Sprintf("only the first %d problems are listed", maxProblems)})
	case len(problems) > maxProblems || slices.Contains(problems, p):
		return problems
	}
	return append(problems, p)
}

// Note records something harmless that the user should know.
func (v Value) Note(format string, args ...any) {
	v.Origin.Notes = append(v.Origin.Notes, v.Origin.Problem(v.Key, format, args...))
}

// Stated reports whether the value says anything, as a Helm template sees it.
func (v Value) Stated() bool {
	switch data := v.Data.(type) {
	case map[string]any:
		return len(data) > 0
	case []any:
		return len(data) > 0
	}
	return v.Data != nil && v.Data != "" && v.Data != false
}

// Text reads any single value as text.
func (v Value) Text() string {
	switch data := v.Data.(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(data, 'f', -1, 64)
	case string, int, uint64, bool:
		return fmt.Sprint(data)
	}
	v.Refuse("this must be text; put it in quotes")
	return ""
}

// Flag reads true or false.
func (v Value) Flag() bool {
	switch strings.ToLower(v.Text()) {
	case "true":
		return true
	case "false", "":
	default:
		v.Refuse("this must be true or false")
	}
	return false
}

// Number reads a whole number from 0 to most.
func (v Value) Number(most int) int {
	n, err := strconv.Atoi(v.Text())
	if v.Data != nil && (err != nil || n < 0 || n > most) {
		v.Refuse("this must be a whole number from 0 to %d", most)
		return 0
	}
	return n
}

// Port reads a port's number.
func (v Value) Port() uint16 {
	n, err := strconv.ParseUint(v.Text(), 10, 16)
	if err != nil || n == 0 {
		v.Refuse("this must be a port's number, from 1 to 65535")
		return 0
	}
	return uint16(n)
}

// List returns the items of a list, which share its key.
func (v Value) List() (items []Value) {
	list, ok := v.Data.([]any)
	if !ok && v.Data != nil {
		v.Refuse("this must be a list, such as [a, b]")
	}
	for _, item := range list {
		items = append(items, Value{v.Origin, v.Key, item})
	}
	return items
}

// Items is List for a file that ParseNumbered read: each item has a key of its own.
func (v Value) Items() []Value {
	items := v.List()
	for i := range items {
		items[i].Key = itemKey(v.Key, i)
	}
	return items
}

// Texts reads a list of text. It returns nil for an empty one.
func (v Value) Texts() (texts []string) {
	for _, item := range v.List() {
		texts = append(texts, item.Text())
	}
	return texts
}

// An Object remembers which of its keys were read, so that Done can refuse the rest.
type Object struct {
	Value
	Fields map[string]any
	read   map[string]bool
}

// Object reads keys and their values.
func (v Value) Object() Object {
	fields, ok := v.Data.(map[string]any)
	if !ok && v.Data != nil {
		v.Refuse("this must hold keys and their values, indented below it")
	}
	return Object{v, fields, map[string]bool{}}
}

// Names returns the keys, sorted.
func (o Object) Names() []string { return slices.Sorted(maps.Keys(o.Fields)) }

// Get returns the value of a key, and marks it as read.
func (o Object) Get(name string) Value {
	o.read[name] = true
	return Value{o.Origin, strings.TrimPrefix(o.Key+"."+name, "."), o.Fields[name]}
}

// Ignore notes each of the named keys that is stated.
func (o Object) Ignore(names, why string) {
	for name := range strings.FieldsSeq(names) {
		if v := o.Get(name); v.Stated() {
			v.Note("ignored: %s", why)
		}
	}
}

// Pass copies the named keys, if they are stated, for a cluster to read.
func (o Object) Pass(names string, to map[string]any) {
	for name := range strings.FieldsSeq(names) {
		if v := o.Get(name); v.Stated() {
			to[name] = v.Data
		}
	}
}

// TextMap returns an object's values as text.
func (o Object) TextMap() map[string]string {
	texts := map[string]string{}
	for _, name := range o.Names() {
		texts[name] = o.Get(name).Text()
	}
	return texts
}

// Has reports whether the key is there, even as null.
func (o Object) Has(name string) bool {
	_, has := o.Fields[name]
	return has
}

// Done refuses every key that was not read.
func (o Object) Done(why string) {
	for _, name := range o.Names() {
		if !o.read[name] {
			o.Get(name).Refuse("%s", why)
		}
	}
}

// Close refuses every key that was not read, and names those that were.
func (o Object) Close() {
	o.Done("unknown key; the keys here are " + strings.Join(slices.Sorted(maps.Keys(o.read)), ", "))
}

// Switch reads true or false, in the spellings of YAML 1.1 too.
func (v Value) Switch(missing bool) bool {
	if v.Data == nil {
		return missing
	}
	switch strings.ToLower(fmt.Sprint(v.Data)) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	v.Refuse("this must be true or false")
	return missing
}

// OneOf reads text that is missing, or else one of the choices.
func (v Value) OneOf(choices ...string) string {
	if v.Data == nil || slices.Contains(choices, fmt.Sprint(v.Data)) {
		return v.Text()
	}
	v.Refuse("%q is not one of %s", fmt.Sprint(v.Data), strings.Join(choices, ", "))
	return ""
}

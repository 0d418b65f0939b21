package values

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"paddock/spec"
)

// A value is one part of the file. Reading it as the wrong type refuses it, and
// gives that type's zero. A missing value reads as zero too.
type value struct {
	origin *spec.Origin
	key    string
	data   any
}

func (v value) refuse(format string, args ...any) {
	if p := v.origin.Problem(v.key, format, args...); !slices.Contains(v.origin.Refused, p) {
		v.origin.Refused = append(v.origin.Refused, p)
	}
}

func (v value) note(format string, args ...any) {
	v.origin.Notes = append(v.origin.Notes, v.origin.Problem(v.key, format, args...))
}

// stated reports whether the value says anything, as the chart's templates see it.
func (v value) stated() bool {
	switch data := v.data.(type) {
	case map[string]any:
		return len(data) > 0
	case []any:
		return len(data) > 0
	}
	return v.data != nil && v.data != "" && v.data != false
}

func (v value) text() string {
	switch data := v.data.(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(data, 'f', -1, 64)
	case string, int, uint64, bool:
		return fmt.Sprint(data)
	}
	v.refuse("this must be text; put it in quotes")
	return ""
}

func (v value) flag() bool {
	switch strings.ToLower(v.text()) {
	case "true":
		return true
	case "false", "":
	default:
		v.refuse("this must be true or false")
	}
	return false
}

func (v value) number(most int) int {
	n, err := strconv.Atoi(v.text())
	if v.data != nil && (err != nil || n < 0 || n > most) {
		v.refuse("this must be a whole number from 0 to %d", most)
		return 0
	}
	return n
}

func (v value) port() uint16 {
	n, err := strconv.ParseUint(v.text(), 10, 16)
	if err != nil || n == 0 {
		v.refuse("this must be a port's number, from 1 to 65535")
		return 0
	}
	return uint16(n)
}

func (v value) quantity() *resource.Quantity {
	q, err := resource.ParseQuantity(v.text())
	if v.data != nil && (err != nil || q.Sign() < 0) {
		v.refuse("%q is not a quantity; write one such as 500m, 2 or 512Mi", v.text())
		return new(resource.Quantity)
	}
	return &q
}

func (v value) list() (items []value) {
	list, ok := v.data.([]any)
	if !ok && v.data != nil {
		v.refuse("this must be a list, such as [a, b]")
	}
	for _, item := range list {
		items = append(items, value{v.origin, v.key, item})
	}
	return items
}

// texts returns nil for an empty list.
func (v value) texts() (texts []string) {
	for _, item := range v.list() {
		texts = append(texts, item.text())
	}
	return texts
}

// An object remembers which of its keys were read, so that done can refuse the rest.
type object struct {
	value
	fields map[string]any
	read   map[string]bool
}

func (v value) object() object {
	fields, ok := v.data.(map[string]any)
	if !ok && v.data != nil {
		v.refuse("this must hold keys and their values, indented below it")
	}
	return object{v, fields, map[string]bool{}}
}

func (o object) names() []string { return slices.Sorted(maps.Keys(o.fields)) }

func (o object) get(name string) value {
	o.read[name] = true
	return value{o.origin, strings.TrimPrefix(o.key+"."+name, "."), o.fields[name]}
}

func (o object) ignore(names, why string) {
	for name := range strings.FieldsSeq(names) {
		if v := o.get(name); v.stated() {
			v.note("ignored: %s", why)
		}
	}
}

// pass copies the named keys, if they are stated, for a cluster to read.
func (o object) pass(names string, to map[string]any) {
	for name := range strings.FieldsSeq(names) {
		if v := o.get(name); v.stated() {
			to[name] = v.data
		}
	}
}

// textMap returns an object's values as text.
func (o object) textMap() map[string]string {
	texts := map[string]string{}
	for _, name := range o.names() {
		texts[name] = o.get(name).text()
	}
	return texts
}

func (o object) needsCluster(names string) {
	for name := range strings.FieldsSeq(names) {
		if v := o.get(name); v.stated() {
			v.refuse("only a Kubernetes cluster can honour this; remove it to run the file here")
		}
	}
}

func (o object) done() {
	for _, name := range o.names() {
		if !o.read[name] {
			o.get(name).refuse("the chart has no such key, or only a cluster can honour it; check its spelling, or remove it")
		}
	}
}

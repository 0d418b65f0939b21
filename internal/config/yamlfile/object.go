package yamlfile

import (
	"maps"
	"slices"
	"strings"
)

// An Object is a mapping. It remembers which of its keys were read, so that the rest can be refused.
type Object struct {
	Value
	Fields map[string]any
	read   map[string]bool
}

// Object reads a mapping.
func (v Value) Object() Object {
	fields, ok := v.Data.(map[string]any)
	if !ok && v.Data != nil {
		v.Refuse("this must hold keys and their values, indented below it")
	}
	return Object{Value: v, Fields: fields, read: map[string]bool{}}
}

// Names returns the keys, sorted.
func (o Object) Names() []string { return slices.Sorted(maps.Keys(o.Fields)) }

// Has reports whether the key is there, even as null.
func (o Object) Has(name string) bool {
	_, has := o.Fields[name]
	return has
}

// Get returns the value of a key, and marks the key as read.
func (o Object) Get(name string) Value {
	o.read[name] = true
	return Value{Origin: o.Origin, Key: childKey(o.Key, name), Data: o.Fields[name]}
}

// TextMap returns every value as text.
func (o Object) TextMap() map[string]string {
	texts := map[string]string{}
	for _, name := range o.Names() {
		texts[name] = o.Get(name).Text()
	}
	return texts
}

// Ignore records a note, with the reason, for each of the named keys that is stated.
func (o Object) Ignore(reason string, names ...string) {
	for _, name := range names {
		if v := o.Get(name); v.Stated() {
			v.Note("ignored: %s", reason)
		}
	}
}

// CopyTo copies each of the named keys that is stated, without interpreting its value.
func (o Object) CopyTo(target map[string]any, names ...string) {
	for _, name := range names {
		if v := o.Get(name); v.Stated() {
			target[name] = v.Data
		}
	}
}

// RefuseUnread refuses every key that was not read, with the given message.
func (o Object) RefuseUnread(message string) {
	for _, name := range o.Names() {
		if !o.read[name] {
			o.Get(name).Refuse("%s", message)
		}
	}
}

// RefuseUnknown refuses every key that was not read, with a message that lists those that were.
func (o Object) RefuseUnknown() {
	o.RefuseUnread(UnknownKey(slices.Collect(maps.Keys(o.read))))
}

// UnknownKey returns the message for a key that is not one of the known keys.
func UnknownKey(known []string) string {
	return "unknown key; the keys here are " + strings.Join(slices.Sorted(slices.Values(known)), ", ")
}

package main

import (
	"maps"
	"reflect"
)

// section holds one kind of SDN object, as edited and as last applied. Objects are replaced, never changed.
type section struct {
	kind            string
	edited, running map[string]object
}

var zones, vnets, subnets = newSection("zone"), newSection("vnet"), newSection("subnet")

func newSection(kind string) *section {
	return &section{kind, map[string]object{}, map[string]object{}}
}

// add stores a new object with those of the request's parameters that are named.
func (s *section) add(r *request, id string, fields object, texts, numbers []string) error {
	if s.edited[id] != nil {
		return serverError("create sdn %s object failed: sdn %[1]s object ID '%s' already defined", s.kind, id)
	}
	fields[s.kind] = id
	for _, name := range texts {
		if r.has(name) {
			fields[name] = r.get(name)
		}
	}
	for _, name := range numbers {
		if r.has(name) {
			fields[name] = r.number(name)
		}
	}
	s.edited[id] = fields
	return nil
}

func (s *section) find(id string) (object, error) {
	if s.edited[id] == nil {
		return nil, serverError("sdn '%s' does not exist", id)
	}
	return s.edited[id], nil
}

// view returns an object as a request asks to see it, or nil.
func (s *section) view(r *request, id string) object {
	edited, running := s.edited[id], s.running[id]
	switch {
	case r.flag("pending"):
		return s.difference(edited, running)
	case r.flag("running"):
		return maps.Clone(running)
	case edited == nil:
		return nil
	}
	entry := maps.Clone(edited)
	entry["digest"] = digest(s.edited)
	return entry
}

// difference returns the running object, with what awaits an apply under "pending".
func (s *section) difference(edited, running object) object {
	entry := maps.Clone(running)
	switch {
	case reflect.DeepEqual(edited, running):
		return entry
	case edited == nil:
		entry["state"] = "deleted"
		return entry
	case running == nil:
		entry = object{s.kind: edited[s.kind], "type": edited["type"], "state": "new"}
	default:
		entry["state"] = "changed"
	}
	pending := object{}
	for name, value := range edited {
		if !reflect.DeepEqual(entry[name], value) {
			pending[name] = value
		}
	}
	entry["pending"] = pending
	return entry
}

func (s *section) selected(r *request, wanted func(object) bool) []object {
	all := maps.Clone(s.running)
	maps.Copy(all, s.edited)
	list := []object{}
	for _, id := range sortedKeys(all) {
		if entry := s.view(r, id); entry != nil && wanted(all[id]) {
			list = append(list, entry)
		}
	}
	return list
}

func (s *section) list(r *request) (any, error) {
	return s.selected(r, func(o object) bool { return !r.has("type") || o["type"] == r.get("type") }), nil
}

func (s *section) read(r *request) (any, error) {
	if entry := s.view(r, r.get(s.kind)); entry != nil {
		return entry, nil
	}
	return nil, serverError("sdn '%s' does not exist", r.get(s.kind))
}

// findByField returns the objects that have a value in a field.
func findByField(objects map[string]object, field string, value any) (found []object) {
	for _, id := range sortedKeys(objects) {
		if objects[id][field] == value {
			found = append(found, objects[id])
		}
	}
	return found
}

func textField(o object, field string) string {
	value, _ := o[field].(string)
	return value
}

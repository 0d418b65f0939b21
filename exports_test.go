package paddock

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// A surface is the types that an outside program meets in the exported API.
type surface struct {
	// met has, for each type of ours, an exported name that leads to it.
	met      map[*types.TypeName]string
	nameable map[*types.TypeName]bool
}

func (s *surface) walk(t types.Type, from string) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		for argument := range t.TypeArgs().Types() {
			s.walk(argument, from)
		}
		if name := t.Obj(); name.Pkg() != nil && ours(name.Pkg().Path()) && s.met[name] == "" {
			s.met[name] = from
			s.walk(t.Underlying(), from)
			walkExported(s, t.Methods(), from)
		}
	case *types.Struct:
		walkExported(s, t.Fields(), from)
	case *types.Interface:
		walkExported(s, t.Methods(), from)
	case *types.Signature:
		for _, v := range slices.Concat(slices.Collect(t.Params().Variables()), slices.Collect(t.Results().Variables())) {
			s.walk(v.Type(), from)
		}
	case *types.Map:
		s.walk(t.Key(), from)
		s.walk(t.Elem(), from)
	case interface{ Elem() types.Type }:
		s.walk(t.Elem(), from)
	}
}

func walkExported[T types.Object](s *surface, members func(func(T) bool), from string) {
	for member := range members {
		if member.Exported() {
			s.walk(member.Type(), from)
		}
	}
}

// unnameable returns the types that the public packages among the patterns expose,
// and that have no exported name or alias in any of them.
func unnameable(t *testing.T, args ...string) map[string]string {
	exports := map[string]string{}
	for _, p := range goList(t, runtime.GOOS, append([]string{"-export", "-deps"}, args...)...) {
		exports[p.ImportPath] = p.Export
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	s := surface{map[*types.TypeName]string{}, map[*types.TypeName]bool{}}
	for path := range exports {
		if !ours(path) || strings.Contains(path, "/internal/") {
			continue
		}
		p, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range p.Scope().Names() {
			object := p.Scope().Lookup(name)
			if !object.Exported() {
				continue
			}
			s.walk(object.Type(), path+"."+name)
			_, isType := object.(*types.TypeName)
			if named, ok := types.Unalias(object.Type()).(*types.Named); ok && isType {
				s.nameable[named.Obj()] = true
			}
		}
	}
	found := map[string]string{}
	for name, from := range s.met {
		if !s.nameable[name] {
			found[name.Pkg().Path()+"."+name.Name()] = from
		}
	}
	return found
}

func TestExportsNeedOnlyTypesThatCanBeNamed(t *testing.T) {
	for name, from := range unnameable(t, ".", "./spec/...", "./backend/...") {
		t.Errorf("%s exposes %s, which no outside program can name", from, name)
	}
}

func TestTypesThatCannotBeNamedAreFound(t *testing.T) {
	const source = `package stray
import (
	"paddock/internal/isolation/profile"
	"paddock/internal/util/ringbuf"
)
type hidden int
type unused int
type Ring = ringbuf.Buffer
type T struct{ Field map[string][]*hidden; Ring *Ring; own unused }
func (T) Method(func() profile.Profile) {}`
	got := slices.Sorted(maps.Keys(unnameable(t, overlay(t, map[string]string{"stray": source}), "./stray")))
	if want := []string{"paddock/internal/isolation/profile.Profile", "paddock/stray.hidden"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

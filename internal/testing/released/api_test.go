package released

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var release = flag.String("release", "", "rewrite "+listing+" from the checkout of a release in this directory")

const listing = "testdata/api.txt"

// public is the packages that programs use. The contract in paddock/backend is for backends, and may change.
var public = []string{
	"paddock", "paddock/spec", "paddock/spec/chart", "paddock/spec/compose", "paddock/spec/proxmox", "paddock/spec/values",
	"paddock/backend/docker", "paddock/backend/embedded", "paddock/backend/kubernetes", "paddock/backend/proxmox",
}

// load returns the public packages of the module in dir.
func load(t *testing.T, dir string) []*types.Package {
	list := exec.Command("go", append([]string{"list", "-buildvcs=false", "-export", "-f", "{{.Export}}"}, public...)...)
	list.Dir = dir
	list.Env = append(list.Environ(), "CGO_ENABLED=0")
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	files := strings.Split(string(out), "\n")
	for _, file := range files {
		_, _ = os.Stat(file) // so that "go test" keeps no result from before a change
	}
	open := func(path string) (io.ReadCloser, error) { return os.Open(files[slices.Index(public, path)]) }
	imports := importer.ForCompiler(token.NewFileSet(), "gc", open)
	var packages []*types.Package
	for _, path := range public {
		p, err := imports.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}

// withoutNames drops the names of a function's parameters and results, which no caller depends on.
func withoutNames(t types.Type) types.Type {
	signature, ok := t.(*types.Signature)
	if !ok || signature.TypeParams() != nil {
		return t
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var unnamed []*types.Var
		for v := range tuple.Variables() {
			unnamed = append(unnamed, types.NewParam(token.NoPos, nil, "", withoutNames(v.Type())))
		}
		return types.NewTuple(unnamed...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}

// describe returns a line for an exported name, and for each of its exported fields and methods.
func describe(object types.Object) []string {
	name := object.Pkg().Path() + "." + object.Name()
	if constant, ok := object.(*types.Const); ok {
		return []string{fmt.Sprint(name, " ", constant.Type(), " = ", constant.Val())}
	}
	if _, isType := object.(*types.TypeName); !isType {
		return []string{fmt.Sprint(name, " ", withoutNames(object.Type()))}
	}

	var lines []string
	if structure, ok := object.Type().Underlying().(*types.Struct); ok {
		lines = append(lines, name+" struct")
		for i := range structure.NumFields() {
			if field := structure.Field(i); field.Exported() {
				line := fmt.Sprint(name, ".", field.Name(), " ", withoutNames(field.Type()), " ", structure.Tag(i))
				lines = append(lines, strings.TrimSpace(line))
			}
		}
	} else {
		lines = append(lines, fmt.Sprint(name, " ", withoutNames(object.Type().Underlying())))
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, fmt.Sprint(name, ".", method.Obj().Name(), " ", withoutNames(method.Type())))
		}
	}
	return lines
}

var internalName = regexp.MustCompile(`paddock/internal/[\w/]+\.\w+`)

// api lists the exported API of the module in dir. An internal type goes by the name of its public alias.
func api(t *testing.T, dir string) []string {
	var lines []string
	aliases := map[string]string{}
	for _, p := range load(t, dir) {
		for _, name := range p.Scope().Names() {
			object := p.Scope().Lookup(name)
			if !object.Exported() {
				continue
			}
			lines = append(lines, describe(object)...)
			if typeName, ok := object.(*types.TypeName); ok && typeName.IsAlias() {
				aliases[types.Unalias(object.Type()).String()] = p.Path() + "." + name
			}
		}
	}
	for i, line := range lines {
		lines[i] = internalName.ReplaceAllStringFunc(line, func(name string) string {
			if alias, ok := aliases[name]; ok {
				return alias
			}
			return name
		})
	}
	return lines
}

func TestTheAPIHasOnlyAdditions(t *testing.T) {
	if *release != "" {
		if err := os.WriteFile(listing, []byte(strings.Join(api(t, *release), "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	released, err := os.ReadFile(listing)
	if err != nil {
		t.Fatal(err)
	}
	current := api(t, ".")
	for line := range strings.Lines(string(released)) {
		if !slices.Contains(current, strings.TrimSpace(line)) {
			t.Errorf("this was released, and is changed or gone: %s", line)
		}
	}
}

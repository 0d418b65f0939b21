package paddock

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A layer is a group of packages, with the layers that they may import.
type layer struct{ name, paths, imports, why string }

// A package is in the first layer that matches its path below the module.
var layers = []layer{
	{"base", `spec|internal/isolation/profile`, "", "spec and profile stand below everything"},
	{"contract", `backend`, "base", "the contract needs only the spec"},
	{"loader", `spec/.*`, "base shared loader", "a loader only makes a spec"},
	{"test", `backend/internal/conformance|internal/testing/.*`,
		"base contract shared loader root test", "a test is given its backend"},
	{"backend", `backend/[^/]+`, "base contract shared", "a backend stands below the API, and knows no other"},
	{"root", ``, "base contract shared", "a program pays only for the backends, loaders and front ends that it imports"},
	{"front", `internal/frontend/.*`, "base contract shared loader root front", "only the command wires backends in"},
	{"shared", `(backend/([^/]+/)?)?internal/.*`, "base contract shared", "it stands below the API and the backends"},
	{"program", `cmd/paddock|(bench|examples|lab|scripts)/.*`, "base contract shared loader backend root front program", "no program holds test code"},
	{"helper", `cmd/.*`, "shared", "it is embedded in the command"},
}

func layerOf(path string) (layer, bool) {
	i := slices.IndexFunc(layers, func(l layer) bool { return regexp.MustCompile(`^paddock/?(` + l.paths + `)$`).MatchString(path) })
	return layers[max(i, 0)], i >= 0
}

// guestImports is all that the guest's packages may import. It is copied into every box, and listens on no network.
var guestImports = map[string]string{
	"": `paddock/internal/guest/passwd paddock/internal/guest/daemon paddock/internal/util/ringbuf paddock/internal/guest/tarcopy paddock/internal/guest/wire
		archive/tar bufio bytes cmp crypto/hmac crypto/rand crypto/sha256 encoding/base64 encoding/binary encoding/hex errors fmt hash
		io io/fs maps math math/bits net/netip os os/signal path path/filepath runtime slices strconv strings sync sync/atomic syscall time`,
	"linux": "golang.org/x/sys/unix unsafe",
	// There x/sys itself imports net.
	"windows": "golang.org/x/sys/windows context net unsafe",
}

// heavy matches the libraries that only a backend needs.
var heavy = regexp.MustCompile(`^(k8s\.io|helm\.sh|gvisor\.dev|github\.com/(moby|google/go-containerregistry))/`)

// A listed is what "go list" says of a package.
type listed struct {
	ImportPath, Name, Dir, Export string
	Imports, Deps                 []string
}

func goList(t *testing.T, system string, args ...string) (all []listed) {
	t.Helper()
	list := exec.Command("go", append([]string{"list", "-buildvcs=false", "-json=ImportPath,Name,Dir,Export,Imports,Deps"}, args...)...)
	list.Env, list.Stderr = append(list.Environ(), "GOOS="+system, "CGO_ENABLED=0"), t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(strings.NewReader(string(out))); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		if all = append(all, p); ours(p.ImportPath) {
			_, _ = os.ReadDir(p.Dir) // so that "go test" keeps no result from before a change there
		}
	}
	return all
}

func ours(path string) bool { return path == "paddock" || strings.HasPrefix(path, "paddock/") }

// wrongImports returns why, by "PACKAGE imports PACKAGE". Tests may import anything.
func wrongImports(t *testing.T, flags ...string) map[string]string {
	wrong := map[string]string{}
	for _, system := range []string{"linux", "darwin"} {
		for _, p := range goList(t, system, append(flags, "-e", "./...")...) {
			own, known := layerOf(p.ImportPath)
			if !known {
				wrong[p.ImportPath+" is in no layer"] = "every package needs one"
			}
			for _, path := range p.Imports {
				if other, _ := layerOf(path); ours(path) && !slices.Contains(strings.Fields(own.imports), other.name) {
					wrong[p.ImportPath+" imports "+path] = own.why
				}
			}
			if own.name == "root" && slices.ContainsFunc(p.Deps, heavy.MatchString) {
				wrong["paddock needs a backend's library"] = own.why
			}
		}
	}
	for _, system := range []string{"linux", "windows"} {
		permitted := strings.Fields(guestImports[""] + " " + guestImports[system])
		for _, p := range goList(t, system, append(flags, "-e", "-deps", "./cmd/paddock-guest")...) {
			for _, path := range p.Imports {
				if ours(p.ImportPath) && !slices.Contains(permitted, path) {
					wrong[p.ImportPath+" imports "+path] = "that is not on the guest's list for " + system
				}
			}
		}
	}
	return wrong
}

func TestImports(t *testing.T) {
	for what, why := range wrongImports(t) {
		t.Errorf("%s, but %s", what, why)
	}
}

// overlay returns the flag with which the go command sees one more file in each of some folders.
func overlay(t *testing.T, sources map[string]string) string {
	dir, files := t.TempDir(), map[string]string{}
	write := func(content []byte) string {
		name := filepath.Join(dir, fmt.Sprint(len(files)))
		if err := os.WriteFile(name, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	for folder, source := range sources {
		files[filepath.Join(folder, "control.go")] = write([]byte(source))
	}
	text, _ := json.Marshal(map[string]any{"Replace": files})
	return "-overlay=" + write(text)
}

func TestWrongImportsAreFound(t *testing.T) {
	sources := map[string]string{"stray": "package stray"}
	want := []string{"paddock/stray is in no layer", "paddock needs a backend's library"}
	for from, to := range map[string]string{
		"paddock":                            "paddock/backend/docker",
		"paddock/backend":                    "paddock/internal/util/termsafe",
		"paddock/backend/embedded":           "paddock/backend/docker",
		"paddock/backend/proxmox":            "paddock",
		"paddock/spec":                       "paddock/internal/util/termsafe",
		"paddock/spec/values":                "paddock/backend",
		"paddock/internal/isolation/profile": "paddock/spec",
		"paddock/internal/audit/report":      "paddock/internal/frontend/api",
		"paddock/internal/frontend/mcp":      "paddock/backend/docker",
		"paddock/internal/frontend/server":   "paddock/internal/testing/lyingguest",
		"paddock/internal/guest/daemon":      "net",
		"paddock/internal/guest/wire":        "encoding/json",
	} {
		sources["."+strings.TrimPrefix(from, "paddock")] = fmt.Sprintf("package %s\nimport _ %q", filepath.Base(from), to)
		want = append(want, from+" imports "+to)
	}
	got := slices.Sorted(maps.Keys(wrongImports(t, overlay(t, sources))))
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

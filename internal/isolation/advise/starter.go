package advise

import (
	"cmp"
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/distribution/reference"

	"paddock/spec"
)

//go:embed starter
var starterFiles embed.FS

// starters has a template for each file. Its quote function relies on a Go string in ASCII being a YAML string too.
var starters = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.QuoteToASCII}).ParseFS(starterFiles, "starter/*"))

var templateTag = regexp.MustCompile(`^\w[\w+.-]*$`)

// checkImage returns the image or its default. No name that passes has a $ for Compose to expand.
func checkImage(image string, machine bool) (string, error) {
	if machine {
		image = cmp.Or(image, "ubuntu24.04")
		if !templateTag.MatchString(image) {
			return "", fmt.Errorf("--image: at H3 the box is a virtual machine, and %.100q is not the tag of a template; give one, or %s",
				image, orList(spec.BuiltIns()))
		}
		return image, nil
	}
	image = cmp.Or(image, "python:3.12-bookworm")
	if _, err := reference.ParseNormalizedNamed(image); err != nil {
		return "", fmt.Errorf("--image: %.100q is not an image name; give one such as python:3.12-bookworm", image)
	}
	return image, nil
}

// A File is one file of a starter, which is a small evaluation to begin from.
type File struct{ Name, Text string }

// Starter returns an Inspect task that runs without a model key, after its
// sandbox's config if it has one. Without cgroups the embedded backend refuses
// limits on memory and CPU, so at H1 those are then left as comments.
func (a *Advice) Starter(cgroups bool) ([]File, error) {
	var config string
	switch a.levels.H {
	case 1, 2:
		config = "compose.yaml"
	case 3:
		config = "proxmox.yaml"
	}
	data := struct {
		T, H, N                int
		Profile, Image, Config string
		Allow                  []string
		BuiltIn, Limits        bool
	}{
		T: a.levels.T, H: a.levels.H, N: a.levels.N, Profile: a.Profile, Image: a.image, Allow: a.allow,
		Config:  config,
		BuiltIn: slices.Contains(spec.BuiltIns(), a.image), Limits: cgroups || a.levels.H > 1,
	}
	names := []string{"task.py"}
	if config != "" {
		names = []string{config, "task.py"}
	}
	var files []File
	for _, name := range names {
		var text strings.Builder
		if err := starters.ExecuteTemplate(&text, name+".tmpl", data); err != nil {
			return nil, err
		}
		files = append(files, File{Name: name, Text: text.String()})
	}
	return files, nil
}

// Command returns the line that runs a starter, from its directory.
func (a *Advice) Command() string {
	if a.levels.T == 2 {
		return "PADDOCK_PROFILE=T2 inspect eval task.py" // There is no config to state the profile.
	}
	if a.levels.H > 1 {
		return "PADDOCK_BACKEND=" + a.Backends[0] + " inspect eval task.py"
	}
	return "inspect eval task.py"
}

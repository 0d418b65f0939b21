package kubernetes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"paddock/backend"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/gateway/topology"
	"paddock/spec"
	"paddock/spec/compose"
	"paddock/spec/values"
)

// dryRun asks the API server about every object of one sandbox, and makes none.
func (s *site) dryRun(k *kubernetes, from *spec.Spec) error {
	from = from.On(true)
	private, _ := allowlist.ParsePrivate(nil)
	laid, problems := topology.Lay(from, topology.Options{Private: private})
	for _, b := range from.Boxes {
		if b.Build != nil {
			b.Build.Prebuilt = true // the corpus has no Dockerfiles
		}
	}
	if err := from.Origin.Refuse(slices.Concat(from.Check(), problems, k.Check(s.Context(), laid.Spec))...); err != nil {
		return err
	}
	prepared, err := k.Prepare(s.Context(), laid.Spec, func(backend.Notice) {})
	if err != nil {
		return err
	}
	p := prepared.(*plan)
	box := &sandbox{plan: p, run: &run{cluster: p.cluster}, id: "0123456789ab"}
	identities := map[string]identity{}
	for _, b := range from.Boxes {
		identities[b.Name], _ = numbers(b.User, b.Groups)
	}
	if box.layout, err = box.lay(s.Context(), identities); err != nil {
		return err
	}
	objects := slices.Concat(box.before, box.supports, box.after)
	for _, b := range box.blueprints() {
		objects = append(objects, b.object)
	}
	for _, o := range objects {
		if _, err := p.cluster.send(s.Context(), p.cluster.creation(o).Param("dryRun", "All")); err != nil {
			_, err = box.judge(o, err)
			return err
		}
	}
	return nil
}

// Real files from public repositories. Run with -v for the refusals.
func TestCorpus(t *testing.T) {
	const corpus = "../../../shared/corpus"
	if _, err := os.Stat(corpus); err != nil {
		t.Skip("the corpus is not beside the checkout")
	}
	s := parallelSite(t)
	s.grant("secrets")
	s.kubectl("", "create", "serviceaccount", "my-sa")
	s.options.RuntimeClass, s.options.Registry = "", "registry.example/evals"
	k, placed := New(s.options).(*kubernetes), regexp.MustCompile(`ya?ml:\d+: `)
	for pattern, counts := range map[string]string{"helm-values/*/values.yaml": "24 load, 17 are accepted", "compose/*/*compose*.y*ml": "55 load, 47 are accepted"} {
		files, _ := filepath.Glob(filepath.Join(corpus, pattern))
		loaded, accepted := 0, 0
		for _, file := range files {
			from, err := compose.Load(t.Context(), compose.Source{Path: file})
			if values.Is(file) {
				from, err = values.Load(".", file)
			}
			if err != nil {
				continue
			}
			loaded++
			if err = s.dryRun(k, from); err == nil {
				accepted++
			} else if _, refused := errors.AsType[*spec.Error](err); refused && placed.MatchString(err.Error()) {
				t.Log(strings.ReplaceAll(err.Error(), corpus, ""))
			} else {
				t.Errorf("%s: no refusal with a line: %v", file, err)
			}
		}
		want(t, pattern, fmt.Sprintf("%d load, %d are accepted", loaded, accepted), counts)
	}
}

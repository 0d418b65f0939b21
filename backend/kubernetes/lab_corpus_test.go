package kubernetes

import (
	"cmp"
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
	"paddock/internal/testing/tier"
	"paddock/spec"
	"paddock/spec/compose"
	"paddock/spec/values"
)

// dryRun asks the API server about every object of one sandbox, and creates none.
func (s *testbed) dryRun(k *kubernetes, from *spec.Spec) error {
	from = from.On(true)
	private, _ := allowlist.ParsePrivate(nil)
	routed, problems := topology.Build(from, topology.Options{Private: private})
	for _, b := range from.Boxes {
		if b.Build != nil {
			b.Build.Prebuilt = true // the corpus has no Dockerfiles
		}
	}
	if err := from.Origin.Refuse(slices.Concat(from.Check(), problems, k.Check(s.Context(), routed.Spec))...); err != nil {
		return err
	}
	prepared, err := k.Attach(backend.Owner{}).Prepare(s.Context(), routed.Spec, func(backend.Notice) {})
	if err != nil {
		return err
	}
	p := prepared.(*plan)
	trial := &sandbox{plan: p, run: &clusterRun{cluster: p.cluster}, id: "0123456789ab"}
	identities := map[string]identity{}
	for _, b := range from.Boxes {
		identities[b.Name], _ = parseIdentity(b.User, b.Groups)
	}
	if trial.layout, err = trial.buildLayout(s.Context(), identities); err != nil {
		return err
	}
	objects := slices.Concat(trial.preInstall, trial.resources, trial.postInstall)
	for _, b := range trial.blueprints() {
		objects = append(objects, b.object)
	}
	for _, o := range objects {
		if _, err := p.cluster.send(s.Context(), p.cluster.createRequest(o).Param("dryRun", "All")); err != nil {
			return cmp.Or(trial.explainRefusal(o, err), err)
		}
	}
	return nil
}

// TestCorpus tries real files from public repositories. Run it with -v to see the refusals.
func TestCorpus(t *testing.T) {
	const corpus = "../../../shared/corpus"
	s := parallelTestbed(t, tier.Full)
	if _, err := os.Stat(corpus); err != nil {
		tier.NotApplicable(t, "the corpus is not beside the checkout")
	}
	s.grant("secrets")
	s.kubectl("", "create", "serviceaccount", "my-sa")
	s.options.RuntimeClass = ""
	s.options.Registry = "registry.example/evals"
	k := New(s.options).(*kubernetes)
	fileAndLine := regexp.MustCompile(`ya?ml:\d+: `)
	for pattern, counts := range map[string]string{
		"helm-values/*/values.yaml": "24 load, 17 are accepted",
		"compose/*/*compose*.y*ml":  "55 load, 47 are accepted",
	} {
		files, _ := filepath.Glob(filepath.Join(corpus, pattern))
		var loaded, accepted int
		for _, file := range files {
			from, err := compose.Load(t.Context(), compose.Source{Path: file})
			if values.Is(file) {
				from, err = values.Load(".", file)
			}
			if err != nil {
				continue
			}
			loaded++
			switch err := s.dryRun(k, from); {
			case err == nil:
				accepted++
			case isSpecError(err) && fileAndLine.MatchString(err.Error()):
				t.Log(strings.ReplaceAll(err.Error(), corpus, ""))
			default:
				t.Errorf("%s: no refusal with a line: %v", file, err)
			}
		}
		want(t, pattern, fmt.Sprintf("%d load, %d are accepted", loaded, accepted), counts)
	}
}

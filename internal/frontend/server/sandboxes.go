package server

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/internal/frontend/api"
	"paddock/internal/util/interrupt"
	"paddock/spec"
	"paddock/spec/chart"
	"paddock/spec/compose"
	"paddock/spec/proxmox"
	"paddock/spec/values"
)

// Read loads the spec that a request names, with all that the request adds to it.
func Read(ctx context.Context, r *api.OpenRequest) (*spec.Spec, paddock.OpenOptions, error) {
	options := paddock.OpenOptions{Backend: r.Backend, Labels: r.Labels, Profile: r.Profile, Learn: r.Learn, Verify: r.Verify, Targets: r.Targets}
	s, err := interrupt.Run(ctx, func() (*spec.Spec, error) { return load(ctx, r) })
	if err != nil {
		return nil, options, err
	}
	for _, b := range s.Boxes {
		if b.Build != nil {
			b.Build.Prebuilt = r.Prebuilt
		}
	}
	s.Cold = s.Cold || r.Warm != nil && !*r.Warm
	extend(&s.Tools, r.Tools)
	extend(&s.Commands, r.Commands)
	addCluster(&s.Cluster, &r.Cluster)
	return s, options, addRules(s, r)
}

// extend keeps a list that is stated, though empty, apart from one that is not.
func extend[T any](to *[]T, more []T) {
	if more != nil {
		*to = append(append([]T{}, *to...), more...)
	}
}

func load(ctx context.Context, r *api.OpenRequest) (*spec.Spec, error) {
	given := 0
	for _, source := range []string{r.File, r.Compose, r.Proxmox, r.Image} {
		given += min(len(source), 1)
	}
	file := r.File
	if !filepath.IsAbs(file) {
		file = filepath.Join(r.Dir, file)
	}
	source := compose.Source{Path: r.File, Dir: r.Dir, Env: r.Env}
	switch {
	case r.Cluster.Chart != "" && r.Compose+r.Proxmox+r.Image == "" && filepath.IsAbs(r.Dir):
		return chart.Load(ctx, chart.Source{Chart: r.Cluster.Chart, Values: r.File, Dir: r.Dir, Metadata: r.Cluster.Metadata})
	case r.Cluster.Chart != "":
		return nil, invalid("a chart takes dir and a values file, and none of compose, proxmox and image")
	case given != 1:
		return nil, invalid("give exactly one of file, compose, proxmox and image")
	case r.Image != "":
		return spec.ForImage(r.Image), nil
	case !filepath.IsAbs(r.File) && !filepath.IsAbs(r.Dir):
		return nil, invalid("give the absolute folder that relative paths start from, as dir")
	case r.Proxmox != "":
		return proxmox.Load(proxmox.Source{Path: "proxmox config", Content: []byte(r.Proxmox), Dir: r.Dir})
	case r.File != "" && !r.Cluster.Values && proxmox.Is(file):
		return proxmox.Load(proxmox.Source{Path: r.File, Dir: r.Dir})
	case values.Is(r.File), r.Cluster.Values && r.File != "":
		return values.Load(r.Dir, r.File)
	case r.Compose != "":
		source.Path, source.Content = "compose config", []byte(r.Compose)
	}
	return compose.Load(ctx, source)
}

func addCluster(to *spec.Cluster, r *api.ClusterRequest) {
	to.Context = r.Context
	for field, added := range map[*map[string]string]map[string]string{&to.Labels: r.Labels, &to.Annotations: r.Annotations} {
		if *field == nil {
			*field = map[string]string{}
		}
		maps.Copy(*field, added)
	}
}

// progressInterval thins out the notices of a download.
const progressInterval = 100 * time.Millisecond

// withSpec serves a request that names a spec, with events if it asks for them.
func withSpec(ctx context.Context, w http.ResponseWriter, r *http.Request, do func(*spec.Spec, paddock.OpenOptions) (any, error)) error {
	var request api.OpenRequest
	if err := decode(w, r, &request); err != nil {
		return err
	}
	s, options, err := Read(ctx, &request)
	if err != nil {
		return err
	}
	if !strings.Contains(r.Header.Get("Accept"), api.Events) {
		result, err := do(s, options)
		if err != nil {
			return err
		}
		return sendJSON(w, result)
	}

	w.Header().Set("Content-Type", api.Events)
	encoder := json.NewEncoder(w)
	var last time.Time
	options.Notify = func(n backend.Notice) {
		if n.Kind == backend.Progress && n.Done < n.Total && time.Since(last) < progressInterval {
			return
		}
		last = time.Now()
		_ = encoder.Encode(api.Event{Notice: &n})
		_ = http.NewResponseController(w).Flush()
	}
	var final api.Event
	result, err := do(s, options)
	if err == nil {
		final.Result, err = json.Marshal(result)
	}
	if err != nil {
		final.Error = api.ErrorOf(err)
	}
	_ = encoder.Encode(final)
	return nil
}

func (s *Server) prepare(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	return withSpec(ctx, w, r, func(from *spec.Spec, options paddock.OpenOptions) (any, error) {
		return struct{}{}, s.run.Prepare(ctx, from, options)
	})
}

// starting is withSpec for a request that starts sandboxes, which a release cancels and waits for.
func (s *Server) starting(w http.ResponseWriter, r *http.Request, do func(context.Context, *spec.Spec, paddock.OpenOptions) (any, error)) error {
	s.opening.RLock()
	defer s.opening.RUnlock()
	if s.accepting.Err() != nil {
		return invalid("this run has been released, and starts no more sandboxes")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(s.accepting, cancel)()
	return withSpec(ctx, w, r, func(from *spec.Spec, options paddock.OpenOptions) (any, error) { return do(ctx, from, options) })
}

func (s *Server) verify(w http.ResponseWriter, r *http.Request) error {
	return s.starting(w, r, func(ctx context.Context, from *spec.Spec, options paddock.OpenOptions) (any, error) {
		return s.run.Verify(ctx, from, options)
	})
}

func (s *Server) open(w http.ResponseWriter, r *http.Request) error {
	return s.starting(w, r, func(ctx context.Context, from *spec.Spec, options paddock.OpenOptions) (any, error) {
		sandbox, err := s.run.Open(ctx, from, options)
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			// Nobody is left to learn its id.
			_ = sandbox.Close()
			return nil, err
		}
		return sandbox.Info(), nil
	})
}

func (s *Server) list(w http.ResponseWriter, _ *http.Request) error {
	all := []paddock.Info{}
	for _, sandbox := range s.run.Sandboxes() {
		all = append(all, sandbox.Info())
	}
	return sendJSON(w, all)
}

func (s *Server) release(w http.ResponseWriter, r *http.Request) error {
	if err := s.Release(); err != nil {
		return err
	}
	return s.list(w, r)
}

func (s *Server) remove(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := s.sandbox(r)
	if err != nil {
		return err
	}
	wait, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("wait"), "true"))
	if err != nil {
		return invalid("wait must be true or false")
	} else if !wait && !sandbox.Info().Kept {
		return sendNothing(w, sandbox.Discard())
	}
	defer s.checkIdle()
	return sendNothing(w, sandbox.Close())
}

func inspect(w http.ResponseWriter, sandbox *paddock.Sandbox) error {
	return sendJSON(w, sandbox.Info())
}

func keep(w http.ResponseWriter, sandbox *paddock.Sandbox) error {
	if err := sandbox.Keep(); err != nil {
		return &paddock.FaultError{Err: err}
	}
	return inspect(w, sandbox)
}

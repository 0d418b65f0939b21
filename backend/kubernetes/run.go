package kubernetes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"paddock/backend"
	"paddock/internal/run/state"
	"paddock/internal/util/once"
)

type runKey struct {
	id      string
	cluster *cluster
}

// A run is what one owner's sandboxes share in one cluster.
type run struct {
	*cluster
	id    string
	lease lease
	pods  sync.Map // of *pod, by name
	steps once.Map[struct{}]

	life    context.Context // ends with Sweep
	end     context.CancelFunc
	workers sync.WaitGroup
}

// A record tells a later process where a run's objects are. Its format is that of the state folder.
type record struct {
	Kubeconfigs        []string
	Context, Namespace string
	Server             string
	Lease              time.Duration
}

// run returns the owner's run in a cluster, ready for sandboxes.
func (k *kubernetes) run(ctx context.Context, c *cluster, owner backend.Owner) (*run, error) {
	k.mu.Lock()
	r := k.runs[runKey{owner.Run, c}]
	if r == nil {
		r = &run{cluster: c, id: owner.Run, lease: lease{cluster: c, run: owner.Run, turn: make(chan struct{}, 1)}}
		r.life, r.end = context.WithCancel(quiet(context.Background()))
		k.runs[runKey{owner.Run, c}] = r
	}
	k.mu.Unlock()
	return r, r.once(ctx, "begin", func() error { return r.begin(ctx, owner.Dir) })
}

func (r *run) once(ctx context.Context, step string, do func() error) error {
	_, err := r.steps.Get(ctx, step, func() (struct{}, error) { return struct{}{}, do() })
	return err
}

func (r *run) begin(ctx context.Context, dir string) error {
	if r.createNamespace {
		namespace := &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: r.namespace}}
		if _, err := r.create(ctx, &object{manifest: namespace, collection: "/api/v1/namespaces"}); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	if err := r.guard(ctx); apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no %s; create it, or set INSPECT_HELM_CREATE_NAMESPACE=true", r.cluster)
	} else if err != nil {
		return err
	}
	where := record{Context: r.context, Namespace: r.namespace, Server: r.config.Host, Lease: r.Lease}
	for _, file := range r.loader("").ConfigAccess().GetLoadingPrecedence() {
		file, _ = filepath.Abs(file)
		where.Kubeconfigs = append(where.Kubeconfigs, file)
	}
	text, _ := json.Marshal(where)
	name := filepath.Join(dir, fmt.Sprintf("%x", sha256.Sum256(text))[:16]+".json")
	if err := state.WriteFile(name, text); err != nil {
		return err
	}
	r.workers.Go(func() { r.lease.keep(r.life, name) })
	r.workers.Go(r.watch)
	return nil
}

func (k *kubernetes) Sweep(ctx context.Context, owner backend.Owner) (err error) {
	k.mu.Lock()
	var own []*run
	for key, r := range k.runs {
		if key.id == owner.Run {
			own = append(own, r)
			delete(k.runs, key)
		}
	}
	k.mu.Unlock()
	for _, r := range own {
		r.end()
		r.workers.Wait()
	}
	files, _ := filepath.Glob(filepath.Join(owner.Dir, "*.json"))
	for _, file := range files {
		err = errors.Join(err, sweepRecord(ctx, file, owner.Run, own))
	}
	return err
}

func sweepRecord(ctx context.Context, file, id string, connected []*run) error {
	var where record
	text, err := os.ReadFile(file)
	info, errInfo := os.Stat(file)
	if err = errors.Join(err, errInfo); err != nil {
		return fmt.Errorf("reading %s: %w", file, err)
	}
	// A run makes nothing until its record is whole, so one that was cut short has nothing to sweep.
	if !json.Valid(text) {
		return nil
	}
	if err := json.Unmarshal(text, &where); err != nil {
		return fmt.Errorf("reading %s: %w", file, err)
	}
	c, err := where.connect(connected)
	if err == nil {
		err = c.sweep(ctx, id)
	}
	// A cluster that is out of reach, or no longer exists, has long since done this itself.
	if (c == nil || !c.answered.Load()) && time.Since(info.ModTime()) > where.Lease+24*time.Hour {
		return nil
	}
	return err
}

// connect goes where the record says, whatever the current context is now.
func (where *record) connect(connected []*run) (*cluster, error) {
	for _, r := range connected {
		if r.config.Host == where.Server && r.namespace == where.Namespace {
			return r.cluster, nil
		}
	}
	// The files that the run used may have been temporary, so today's count too.
	files := slices.Concat(clientcmd.NewDefaultClientConfigLoadingRules().Precedence, where.Kubeconfigs)
	for _, files := range [][]string{where.Kubeconfigs, files} {
		if c, err := (&settings{kubeconfigs: files}).connect(where.Context, where.Namespace); err == nil && c.config.Host == where.Server {
			return c, nil
		}
	}
	return nil, fmt.Errorf("no context %q leads to %s in %s; set KUBECONFIG to a file that has it", where.Context, where.Server, strings.Join(files, ", "))
}

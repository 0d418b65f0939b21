package kubernetes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"paddock/internal/run/state"
	"paddock/internal/util/retry"
)

// A record tells a later process where a run's objects are. It is stored in the
// state directory, so its field names must not change.
type record struct {
	Kubeconfigs        []string
	Context, Namespace string
	Server             string
	Lease              time.Duration
}

// writeRecord saves the record for this cluster in a run's directory, and returns its name.
func (c *cluster) writeRecord(dir state.RecordDir) (string, error) {
	rec := record{Context: c.context, Namespace: c.namespace, Server: c.config.Host, Lease: c.Lease}
	for _, file := range c.kubeconfigLoader("").ConfigAccess().GetLoadingPrecedence() {
		file, _ = filepath.Abs(file)
		rec.Kubeconfigs = append(rec.Kubeconfigs, file)
	}
	text, _ := json.Marshal(rec)
	sum := sha256.Sum256(text)
	name := fmt.Sprintf("%x.json", sum[:8])
	return name, dir.Write(name, text)
}

// connect returns the recorded cluster, whatever the current context is now.
func (rec *record) connect(connected []*clusterRun) (*cluster, error) {
	for _, r := range connected {
		if r.config.Host == rec.Server && r.namespace == rec.Namespace {
			return r.cluster, nil
		}
	}
	// The files that the run used may have been temporary, so the current ones count too.
	allFiles := slices.Concat(clientcmd.NewDefaultClientConfigLoadingRules().Precedence, rec.Kubeconfigs)
	for _, files := range [][]string{rec.Kubeconfigs, allFiles} {
		c, err := newCluster(&settings{kubeconfigs: files}, rec.Context, rec.Namespace)
		if err == nil && c.config.Host == rec.Server {
			return c, nil
		}
	}
	return nil, fmt.Errorf("no context %q leads to %s in %s; set KUBECONFIG to a file that has it",
		rec.Context, rec.Server, strings.Join(allFiles, ", "))
}

func (r *run) Sweep(ctx context.Context) error {
	connected := r.stop()
	names, err := r.records.Records()
	for _, name := range names {
		if strings.HasSuffix(name, ".json") {
			err = errors.Join(err, r.sweepRecord(ctx, name, connected))
		}
	}
	return err
}

// sweepRecord removes the run's objects from the cluster that one record names.
func (r *run) sweepRecord(ctx context.Context, name string, connected []*clusterRun) error {
	file := r.records.Path(name)
	text, age, err := r.records.Read(name)
	if err != nil {
		return fmt.Errorf("reading %s: %w", file, err)
	}
	// A run creates nothing until its record is whole, so a truncated record leaves nothing to sweep.
	if !json.Valid(text) {
		return nil
	}
	var rec record
	if err := json.Unmarshal(text, &rec); err != nil {
		return fmt.Errorf("reading %s: %w", file, err)
	}

	c, err := rec.connect(connected)
	if err == nil {
		err = c.sweep(ctx, r.id)
	}
	// A day after the lease ran out, a cluster that is out of reach has either
	// removed the objects itself or ceased to exist.
	unreachable := c == nil || !c.reached.Load()
	if unreachable && age > rec.Lease+24*time.Hour {
		return nil
	}
	return err
}

// sweep removes a run's leases, and waits until they and all that they own are gone.
func (c *cluster) sweep(ctx context.Context, runID string) error {
	if err := c.removeSelected(ctx, runLabel+"="+runID); err != nil {
		return fmt.Errorf("in %s: %w", c, err)
	}
	return nil
}

func (c *cluster) removeSelected(ctx context.Context, selector string) error {
	pods := c.collection("v1", "pods")
	jobs := c.collection("batch/v1", "jobs")
	// The cluster's garbage collector would get to the pods too, but slowly.
	if _, err := c.send(ctx, c.client.Delete().AbsPath(pods).Param("labelSelector", selector)); err != nil {
		return err
	}
	deleteJobs := c.client.Delete().AbsPath(jobs).
		Param("labelSelector", selector).
		Param("propagationPolicy", string(meta.DeletePropagationForeground))
	if _, err := c.send(ctx, deleteJobs); err != nil {
		return err
	}
	if err := c.awaitEmpty(ctx, pods, selector); err != nil {
		return err
	}
	return c.awaitEmpty(ctx, jobs, selector)
}

// awaitEmpty waits until the label selector matches nothing in a collection.
func (c *cluster) awaitEmpty(ctx context.Context, collection, selector string) error {
	backoff := retry.Backoff{First: 20 * time.Millisecond, Max: time.Second}
	for {
		var left meta.PartialObjectMetadataList
		err := c.read(ctx, c.client.Get().AbsPath(collection).Param("labelSelector", selector).Param("limit", "1"), &left)
		if err != nil || len(left.Items) == 0 {
			return err
		}
		if sleepAbout(ctx, backoff.Next()) != nil {
			return fmt.Errorf("%s is still there", &object{manifest: &left.Items[0], collection: collection})
		}
	}
}

// Command simulated measures what many sandboxes cost the Kubernetes backend's
// client and the API server. The nodes are simulated: no container runs.
//
// "make bench" runs it in the lab. It exits 1 if a target is missed.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/metrics"

	"paddock"
	"paddock/backend"
	"paddock/backend/kubernetes"
	"paddock/spec"
)

const memoryTarget = 500 // MiB

type counter struct{ atomic.Int64 }

func (c *counter) Increment(context.Context, string, string, string) { c.Add(1) }

func main() {
	do := measure
	if os.Getenv("PADDOCK_LAB_ADMIN") == "" {
		log.Fatal(`this needs the lab's cluster; use "lab/run kubernetes"`)
	} else if len(os.Args) > 1 {
		do = serveNodes
	}
	if err := do(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func measure(ctx context.Context) error {
	// In a process of their own, so that their memory and requests are not counted.
	nodes := exec.CommandContext(ctx, os.Args[0], "nodes")
	nodes.Stderr = os.Stderr
	ask, _ := nodes.StdinPipe()
	out, _ := nodes.StdoutPipe()
	if err := nodes.Start(); err != nil {
		return err
	}
	defer func() { _, _ = ask.Close(), nodes.Wait() }()
	answers := bufio.NewReader(out)
	execs := func() (n int64) {
		_, _ = fmt.Fprintln(ask)
		_, _ = fmt.Fscanln(answers, &n)
		return n
	}
	requests := new(counter)
	metrics.Register(metrics.RegisterOpts{RequestResult: requests})

	fmt.Printf("%-22s%10s%10s%16s%12s\n", "simulated sandboxes", "start, s", "remove, s", "requests each", "peak, MiB")
	var each []float64
	var usage syscall.Rusage
	for _, count := range []int{200, 2000} {
		before := requests.Load() + execs()
		started, removed, err := round(ctx, count)
		if err = errors.Join(err, syscall.Getrusage(syscall.RUSAGE_SELF, &usage)); err != nil {
			return err
		}
		each = append(each, float64(requests.Load()+execs()-before)/float64(count))
		fmt.Printf("%-22d%10.0f%10.0f%16.1f%12d\n", count, started.Seconds(), removed.Seconds(), each[len(each)-1], usage.Maxrss>>10)
	}
	if each[1] > 1.1*each[0] || usage.Maxrss>>10 >= memoryTarget {
		return fmt.Errorf("MISSED: the requests for each must stay constant, and memory below %d MiB", memoryTarget)
	}
	return nil
}

// round has count sandboxes alive at once.
func round(ctx context.Context, count int) (started, removed time.Duration, err error) {
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{kubernetes.New(kubernetes.Options{})}})
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, run.Close()) }()
	s := spec.ForImage("image.example/none")
	s.Cluster.Pods = map[string]spec.Pod{"default": {Spec: map[string]any{"nodeSelector": map[string]any{nodeLabel: "true"}}}}
	begun := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for range count {
		group.Go(func() error {
			_, err := run.Open(ctx, s, paddock.OpenOptions{})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return 0, 0, err
	}
	started = time.Since(begun)
	err = run.Close()
	return started, time.Since(begun) - started, err
}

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
	"io"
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

const memoryTargetMiB = 500

func main() {
	if os.Getenv("PADDOCK_LAB_ADMIN") == "" {
		log.Fatal(`this needs the lab's cluster; use "lab/run kubernetes"`)
	}
	run := measure
	if len(os.Args) > 1 {
		run = serveNodes
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// A requestCounter counts client-go's requests. Those that start a program do not pass through it.
type requestCounter struct{ atomic.Int64 }

var _ metrics.ResultMetric = (*requestCounter)(nil)

func (c *requestCounter) Increment(context.Context, string, string, string) { c.Add(1) }

// A nodeProcess runs serveNodes. It is a separate process, so that its memory and requests are not counted.
type nodeProcess struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

func startNodes(ctx context.Context) (*nodeProcess, error) {
	cmd := exec.CommandContext(ctx, os.Args[0], "nodes")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &nodeProcess{cmd: cmd, stdin: stdin, stdout: bufio.NewReader(stdout)}, cmd.Start()
}

// execCount returns how many programs the nodes have been asked to start.
func (n *nodeProcess) execCount() (count int64) {
	_, _ = fmt.Fprintln(n.stdin)
	_, _ = fmt.Fscanln(n.stdout, &count)
	return count
}

func (n *nodeProcess) stop() {
	_ = n.stdin.Close()
	_ = n.cmd.Wait()
}

func measure(ctx context.Context) error {
	nodes, err := startNodes(ctx)
	if err != nil {
		return err
	}
	defer nodes.stop()
	requests := new(requestCounter)
	metrics.Register(metrics.RegisterOpts{RequestResult: requests})

	fmt.Printf("%-22s%10s%10s%16s%12s\n", "simulated sandboxes", "start, s", "remove, s", "requests each", "peak, MiB")
	var requestsEach []float64
	var peakMiB int64
	for _, count := range []int{200, 2000} {
		before := requests.Load() + nodes.execCount()
		starting, removing, err := openAndRemove(ctx, count)
		if err != nil {
			return err
		}
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			return err
		}
		peakMiB = usage.Maxrss >> 10
		each := float64(requests.Load()+nodes.execCount()-before) / float64(count)
		requestsEach = append(requestsEach, each)
		fmt.Printf("%-22d%10.0f%10.0f%16.1f%12d\n", count, starting.Seconds(), removing.Seconds(), each, peakMiB)
	}
	if requestsEach[1] > 1.1*requestsEach[0] || peakMiB >= memoryTargetMiB {
		return fmt.Errorf("MISSED: the requests for each must stay constant, and memory below %d MiB", memoryTargetMiB)
	}
	return nil
}

// openAndRemove has count sandboxes alive at once. It returns how long it took to start them all, and to remove them all.
func openAndRemove(ctx context.Context, count int) (starting, removing time.Duration, err error) {
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{kubernetes.New(kubernetes.Options{})}})
	if err != nil {
		return 0, 0, err
	}
	s := spec.ForImage("image.example/none")
	s.Cluster.Pods = map[string]spec.Pod{"default": {Spec: map[string]any{"nodeSelector": map[string]any{nodeLabel: "true"}}}}
	start := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	for range count {
		group.Go(func() error {
			_, err := run.Open(ctx, s, paddock.OpenOptions{})
			return err
		})
	}
	openErr := group.Wait()
	starting = time.Since(start)
	closeErr := run.Close()
	return starting, time.Since(start) - starting, errors.Join(openErr, closeErr)
}

//go:build linux

package soak

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"paddock"
	"paddock/internal/guest/wire"
	"paddock/spec"
)

var (
	errWrong = errors.New("a wrong result")
	errTwice = errors.New("a command ran twice")
)

// A sample does work whose results are known in one sandbox, and meets one fault.
type sample struct {
	*rig
	*rand.Rand // for one goroutine at a time
	ctx        context.Context
	number     int
	fault      fault
	struck     atomic.Bool // the fault came in time to matter

	sandbox *paddock.Sandbox
	box     *paddock.Box
	handle  *handle

	mu     sync.Mutex
	ledger map[string]bool // each command's token, and whether it is known to have run
}

func (r *rig) sample(ctx context.Context, number int, f fault) *sample {
	random := rand.New(rand.NewPCG(*seed, uint64(number)))
	return &sample{rig: r, Rand: random, ctx: ctx, number: number, fault: f, ledger: map[string]bool{}}
}

// hangTime is far beyond what a sample needs on a crowded machine.
const hangTime = 15 * time.Minute

var errHung = errors.New("the sample hangs")

func (s *sample) run() error {
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithTimeoutCause(s.ctx, hangTime, errHung)
	defer cancel()
	err := s.fault.play(s)
	if s.sandbox != nil {
		err = errors.Join(err, s.sandbox.Close())
	}
	return err
}

// spec has one box without a network or, less often, two on a network, or one behind a gateway. Nothing is sent there.
func (s *sample) spec() *spec.Spec {
	made := spec.ForImage(s.image)
	if s.fault.change != nil {
		s.fault.change(&made.Boxes[0])
	}
	switch s.IntN(8) {
	case 0:
		made.Networks = []spec.Network{{Name: "lan"}}
		made.Boxes[0].Networks = []spec.Attachment{{Network: "lan"}}
		made.Boxes = append(made.Boxes, spec.Box{Name: "peer", Image: s.image, Idle: true, Init: true, Networks: made.Boxes[0].Networks})
	case 1:
		made.Allow = []string{"allowed.test"}
	}
	return made
}

func (s *sample) open(ctx context.Context) error { return s.openSpec(ctx, s.spec()) }

func (s *sample) openSpec(ctx context.Context, from *spec.Spec) (err error) {
	if s.sandbox, err = s.Open(ctx, from, paddock.OpenOptions{Backend: s.backend.Name()}); err != nil {
		return err
	}
	found, _ := s.backend.handles.Load(s.sandbox.ID())
	s.box = s.sandbox.Default()
	s.handle, _ = found.(*handle) // nil only if the run has been closed meanwhile
	return nil
}

// exec runs a script that first adds a token of its own to the box's ledger.
func (s *sample) exec(ctx context.Context, script string, c paddock.Command) (*paddock.Result, error) {
	s.mu.Lock()
	token := fmt.Sprintf("%d.%d", s.number, len(s.ledger))
	s.ledger[token] = false
	s.mu.Unlock()
	c.Args = []string{"sh", "-c", "echo " + token + " >>/tmp/ledger; " + script}
	result, err := s.box.Exec(ctx, c)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ledger[token] = err == nil
	return result, err
}

// audit checks that each command with a result ran once, and no other more than once.
func (s *sample) audit(text string, known map[string]bool) error {
	runs := map[string]int{}
	for token := range strings.FieldsSeq(text) {
		runs[token]++
		if runs[token] > 1 {
			return fmt.Errorf("%w: %s", errTwice, token)
		}
		if !strings.HasPrefix(token, fmt.Sprint(s.number, ".")) {
			return fmt.Errorf("%w: the sandbox has served the command %s of another sample", errWrong, token)
		}
	}
	for token, ran := range known {
		if ran && runs[token] == 0 {
			return fmt.Errorf("%w: the command %s had a result, and never ran", errWrong, token)
		}
	}
	return nil
}

// A job is the random part of some work.
type job struct {
	dir         string
	file, input []byte
	code        int
	streams     bool
}

// job is mostly small, and now and then spans several chunks.
func (s *sample) job() job {
	random := func() []byte {
		data := make([]byte, 1+s.IntN([]int{100, 10_000, 10_000, 100_000, 100_000, 100_000, 100_000, 3 * wire.MaxChunk}[s.IntN(8)]))
		_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, s.Uint64()))).Read(data)
		return data
	}
	return job{dir: fmt.Sprintf("/tmp/%x", s.Uint64()), file: random(), input: random(), code: s.IntN(100), streams: s.IntN(2) == 0}
}

func (s *sample) work(ctx context.Context) error { return s.do(ctx, s.job()) }

// do writes a file, has a command join it to its input, and reads that back in three ways.
func (s *sample) do(ctx context.Context, j job) error {
	if err := s.box.WriteFile(ctx, j.dir+"/in", bytes.NewReader(j.file), paddock.WriteOptions{}); err != nil {
		return err
	}
	var stdout, stderr, archive bytes.Buffer
	c := paddock.Command{Dir: j.dir, Stdin: bytes.NewReader(j.input)}
	joined := append(bytes.Clone(j.file), j.input...)
	if j.streams {
		c.Stdin = struct{ io.Reader }{c.Stdin} // hides the length
		c.Stdout = &stdout
		c.Stderr = &stderr
	}
	// It appends, so a second run would show in the file as well as in the ledger.
	result, err := s.exec(ctx, fmt.Sprintf("cat in - >>out; cat out; echo $PWD >&2; exit %d", j.code), c)
	if err != nil {
		return err
	}
	stdout.Write(result.Stdout.Data)
	stderr.Write(result.Stderr.Data)
	if result.ExitCode != j.code || !bytes.Equal(stdout.Bytes(), joined) || stderr.String() != j.dir+"\n" {
		return fmt.Errorf("%w: exit code %d for %d, %d bytes for %d, and %.200q",
			errWrong, result.ExitCode, j.code, stdout.Len(), len(joined), &stderr)
	}
	data, err := s.box.ReadFile(ctx, j.dir+"/out", paddock.ReadOptions{})
	if err == nil && j.streams && bytes.Equal(data, joined) {
		if err = s.box.ReadTree(ctx, j.dir+"/out", &archive, paddock.TreeOptions{}); err == nil {
			entries := tar.NewReader(&archive)
			_, _ = entries.Next()
			data, _ = io.ReadAll(entries)
		}
	}
	if err != nil {
		return err
	}
	if !bytes.Equal(data, joined) {
		return fmt.Errorf("%w: a file differs, with %d bytes for %d", errWrong, len(data), len(joined))
	}
	s.mu.Lock()
	known := maps.Clone(s.ledger)
	s.mu.Unlock()
	if data, err = s.box.ReadFile(ctx, "/tmp/ledger", paddock.ReadOptions{}); err != nil {
		return err
	}
	return s.audit(string(data), known)
}

// together does jobs side by side, and returns what is wrong with how they ended.
func (s *sample) together(ctx context.Context, jobs []job, allowed ...outcome) error {
	var steps []func() error
	for _, j := range jobs {
		steps = append(steps, func() error { return expect(s.do(ctx, j), allowed...) })
	}
	return atOnce(steps...)
}

// jobs returns a few, and a number of bytes that they are sure to pass in each direction.
func (s *sample) jobs() (jobs []job, within int) {
	for range 1 + s.IntN(3) {
		j := s.job()
		jobs = append(jobs, j)
		within += len(j.file) + len(j.input)
	}
	// Small numbers fall in the frames that start a command, and large ones in data.
	return jobs, s.IntN([]int{min(within, 200), within}[s.IntN(2)])
}

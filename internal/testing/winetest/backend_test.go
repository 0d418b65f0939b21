// Package winetest runs the Windows guest under Wine, through Paddock's API. It needs lab/wine.
package winetest

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/internal/assets"
	"paddock/internal/backendkit/optional"
	"paddock/internal/testing/tier"
	"paddock/spec"
)

var wine = os.Getenv("PADDOCK_LAB_WINE")

const (
	guest = `C:\paddock test\guest.exe`
	// subject is the program in testdata, which the tests run in the box.
	subject = `C:\paddock test\subject.exe`
)

// hostPath returns where a path on C: is on this machine.
func hostPath(path string) string {
	return filepath.Join(os.Getenv("WINEPREFIX"), "drive_c", strings.ReplaceAll(path[2:], `\`, "/"))
}

func TestMain(m *testing.M) {
	if wine != "" {
		if err := installPrograms(); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// installPrograms puts the subject and the guest on Wine's drive.
func installPrograms() error {
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", hostPath(subject), "./testdata/subject")
	build.Env = append(os.Environ(), "GOOS=windows", "GOARCH=amd64", "CGO_ENABLED=0")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return err
	}
	program, err := assets.Guest("windows-amd64")
	if err != nil {
		return err
	}
	return os.WriteFile(hostPath(guest), program, 0o755)
}

// A machine is a backend, its plan, its sandbox and its one box.
type machine struct {
	backend.Plan
	backend.Sandbox
	backend.Box
	dir string

	inputs atomic.Int64
	// lose is how many of the next replies to lose, after the guest has acted.
	lose atomic.Int64
}

func (*machine) Name() string                                      { return "wine" }
func (*machine) Review(context.Context, *spec.Spec) backend.Review { return backend.Review{} }
func (*machine) Traits() backend.Traits                            { return backend.Traits{Outage: time.Second} }
func (*machine) Available(context.Context) error                   { return nil }
func (*machine) Check(context.Context, *spec.Spec) []spec.Problem  { return nil }
func (*machine) Sweep(context.Context) error                       { return nil }
func (*machine) Memory() int64                                     { return 0 }
func (*machine) Online() bool                                      { return false }
func (*machine) Remove(context.Context) error                      { return nil }
func (*machine) Logs(context.Context) ([]byte, error)              { return nil, nil }

func (m *machine) Attach(backend.Owner) backend.Run { return m }

func (m *machine) Prepare(context.Context, *spec.Spec, backend.Notify) (backend.Plan, error) {
	return m, nil
}

func (m *machine) Create(context.Context, string, backend.Notify) (backend.Sandbox, error) {
	return m, nil
}

func (m *machine) Start(context.Context, string) (backend.Box, error) { return m, nil }

func (m *machine) Config() backend.Config {
	return backend.Config{Windows: true, Idle: true, Bulky: true, WorkDir: m.dir}
}

func (*machine) Wait(ctx context.Context) (backend.Exit, error) {
	<-ctx.Done()
	return backend.Exit{}, ctx.Err()
}

func (m *machine) Exchange(ctx context.Context, user *backend.User, args []string, input []byte, _ int) ([]byte, error) {
	source := "-"
	as := "-"
	if user != nil {
		as = fmt.Sprintf("%d:%d:%d", user.UID, user.GID, user.Groups[0])
	}
	if len(input) > optional.SmallInput {
		prefix := fmt.Sprintf(`%s\part-%d-`, m.dir, m.inputs.Add(1))
		parts := slices.Collect(slices.Chunk(input, optional.SmallInput))
		for i, part := range parts {
			if err := os.WriteFile(hostPath(prefix+strconv.Itoa(i)), part, 0o600); err != nil {
				return nil, err
			}
		}
		source = fmt.Sprintf("parts:%d:%s", len(parts), prefix)
		input = nil
	}
	text, err := runGuest(ctx, base64.StdEncoding.EncodeToString(input), append([]string{"armored", source, as}, args...)...)
	if err != nil {
		return nil, err
	}
	if m.lose.Add(-1) >= 0 {
		return nil, errors.New("the reply was lost")
	}
	return base64.StdEncoding.DecodeString(text)
}

// runGuest runs the guest program under Wine. Like a VM agent, it waits for the end of the output too.
func runGuest(ctx context.Context, input string, args ...string) (string, error) {
	// Wine hands its own standard error to every descendant, so that cannot be a pipe.
	stderr, err := os.CreateTemp("", "wine")
	if err != nil {
		return "", err
	}
	defer os.Remove(stderr.Name())
	defer stderr.Close()
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, wine, append([]string{guest}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Stdout = &out
	cmd.Stderr = stderr
	cmd.WaitDelay = time.Minute
	if err := cmd.Run(); err != nil {
		why, _ := io.ReadAll(io.NewSectionReader(stderr, 0, 4096))
		return "", fmt.Errorf("%w: %s", err, why)
	}
	return out.String(), nil
}

// A box has guests and a working directory of its own.
type box struct {
	*paddock.Box
	t       *testing.T
	dir     string
	machine *machine
}

// open starts a box. Every test calls it first, so it also declares the tier.
func open(t *testing.T) *box {
	t.Helper()
	tier.Declare(t, tier.Full)
	if wine == "" {
		t.Skip("needs lab/wine")
	}
	m := &machine{dir: `C:\work ` + t.Name()}
	b := &box{t: t, dir: m.dir, machine: m}
	b.must(os.RemoveAll(hostPath(m.dir)))
	b.must(os.Mkdir(hostPath(m.dir), 0o755))
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{m}, StateDir: t.TempDir()})
	b.must(err)
	t.Cleanup(func() { b.must(run.Close()) })
	sandbox, err := run.Open(t.Context(), spec.ForImage("windows"), paddock.OpenOptions{Backend: m.Name()})
	b.must(err)
	b.Box = sandbox.Default()
	return b
}

func (b *box) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func command(args ...string) paddock.Command { return paddock.Command{Args: args} }

func (b *box) run(c paddock.Command) *paddock.Result {
	b.t.Helper()
	result, err := b.Exec(b.t.Context(), c)
	b.must(err)
	return result
}

// output runs a command that must succeed, and returns what it prints.
func (b *box) output(c paddock.Command) string {
	b.t.Helper()
	result := b.run(c)
	if result.ExitCode != 0 {
		b.t.Fatalf("%q exited with %d: %s%s", c.Args, result.ExitCode, result.Stdout.Data, result.Stderr.Data)
	}
	return string(result.Stdout.Data)
}

func (b *box) write(path, content string) {
	b.t.Helper()
	b.must(b.WriteFile(b.t.Context(), path, strings.NewReader(content), paddock.WriteOptions{}))
}

func (b *box) read(path string) string {
	b.t.Helper()
	data, err := b.ReadFile(b.t.Context(), path, paddock.ReadOptions{})
	b.must(err)
	return string(data)
}

func (b *box) equal(what string, got, want any) {
	b.t.Helper()
	if got != want {
		b.t.Errorf("%s: got %.300q, want %.300q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

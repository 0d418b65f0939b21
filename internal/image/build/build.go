// Package build makes images with "docker build", which brings the user's
// builder, credentials and .dockerignore rules with it.
package build

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/backendkit/engine"
	"paddock/internal/util/ringbuf"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// Key is the same for two boxes exactly when they ask for the same build.
func Key(b *spec.Box) string {
	how := *b.Build
	how.Prebuilt = false
	text, _ := json.Marshal([]any{how, b.Platform, b.Image})
	return fmt.Sprintf("%x", sha256.Sum256(text))[:16]
}

// Tag names the result: as the spec does, or else by Key, so that a later run finds it.
func Tag(b *spec.Box) string {
	if b.Image != "" {
		return b.Image
	}
	return "paddock-build:" + Key(b)
}

// Origin returns the box whose settings decide the image of b: the one that
// builds an image of the name that b uses, or else b.
func Origin(s *spec.Spec, b *spec.Box) *spec.Box {
	builder := slices.IndexFunc(s.Boxes, func(other spec.Box) bool { return other.Build != nil && other.Image == b.Image })
	if b.Build != nil || b.Image == "" || builder < 0 {
		return b
	}
	return &s.Boxes[builder]
}

// Title names a box's build in messages.
func Title(b *spec.Box) string { return "the image of service " + b.Name }

// Rounds returns the indexes of a spec's boxes in two groups, whose images are to be got one
// group after the other. Builds come first, since another service may name the image that one makes.
func Rounds(s *spec.Spec) [2][]int {
	var built, named []int
	for i, b := range s.Boxes {
		if b.Build != nil {
			built = append(built, i)
		} else {
			named = append(named, i)
		}
	}
	return [2][]int{built, named}
}

// Missing says why nothing can be built on this machine, or returns nil.
func Missing() error {
	if _, err := exec.LookPath("docker"); err != nil {
		return errors.New("there is no docker command to build with")
	}
	return nil
}

var hasBuildx = sync.OnceValue(func() bool {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return os.Getenv("DOCKER_BUILDKIT") != "0" && exec.CommandContext(ctx, "docker", "buildx", "version").Run() == nil
})

func arguments(b *spec.Box, idFile string) []string {
	how := b.Build
	args := []string{"build", "--tag=" + Tag(b), "--iidfile=" + idFile}
	if hasBuildx() {
		args = append(args, "--load", "--progress=plain")
	} else {
		args = append(args, "--force-rm")
	}
	file := how.Dockerfile
	if how.Inline != "" {
		file = "-"
	} else if file != "" && !filepath.IsAbs(file) && filepath.IsAbs(how.Context) {
		file = filepath.Join(how.Context, file)
	}
	for flag, value := range map[string]string{"file": file, "target": how.Target, "network": how.Network, "platform": b.Platform} {
		if value != "" {
			args = append(args, "--"+flag+"="+value)
		}
	}
	for flag, values := range map[string]map[string]string{"build-arg": how.Args, "label": how.Labels} {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			args = append(args, "--"+flag+"="+name+"="+values[name])
		}
	}
	return append(args, fmt.Sprintf("--no-cache=%t", how.NoCache), fmt.Sprintf("--pull=%t", how.Pull), "--", how.Context)
}

// A Builder builds on one engine. The zero value uses the one that the docker command finds.
type Builder struct {
	// Host is the address of an engine that needs no TLS settings.
	Host string
}

// command runs docker against the builder's engine, whatever the environment names.
func (builder Builder) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "docker", args...)
	if builder.Host == "" {
		return cmd
	}
	// A builder that the user has chosen for buildx still builds, and loads its result into this engine.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "DOCKER_CONTEXT" || name == "DOCKER_TLS" || name == "DOCKER_TLS_VERIFY"
	})
	cmd.Env = append(cmd.Env, "DOCKER_HOST="+builder.Host)
	return cmd
}

func (builder Builder) client() (*client.Client, error) {
	if builder.Host != "" {
		return engine.Endpoint{Host: builder.Host}.Client()
	}
	found, err := engine.Find()
	if err != nil {
		return nil, err
	}
	return found.Client()
}

// Image builds the box's image and returns its id. A build that fails is a *spec.Error.
func (builder Builder) Image(ctx context.Context, s *spec.Spec, b *spec.Box, notify backend.Notify) (string, error) {
	dir, err := os.MkdirTemp("", "paddock-build-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	cmd := builder.command(ctx, arguments(b, filepath.Join(dir, "id"))...)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 10*time.Second
	cmd.Stdin = strings.NewReader(b.Build.Inline)
	output, w := io.Pipe()
	log := ringbuf.New(8 << 10)
	cmd.Stdout = io.MultiWriter(log, w)
	cmd.Stderr = cmd.Stdout
	var reporting sync.WaitGroup
	reporting.Go(func() { report(output, b.Name, notify) })
	err = cmd.Run()
	w.Close()
	reporting.Wait()
	if err != nil && ctx.Err() != nil {
		return "", context.Cause(ctx)
	} else if err != nil {
		return "", s.Origin.Refuse(s.Origin.Problem(b.Key("build"), "the build failed (%v):\n%s", err, termsafe.Tail(log.Bytes())))
	}
	id, err := os.ReadFile(filepath.Join(dir, "id"))
	return string(bytes.TrimSpace(id)), err
}

// report passes on the lines with which either builder starts a step.
func report(output io.Reader, name string, notify backend.Notify) {
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if line := lines.Text(); strings.HasPrefix(line, "Step ") || strings.HasPrefix(line, "#") && strings.Contains(line, " [") {
			notify(backend.Notice{Kind: backend.Progress, Text: "building " + name + ": " + termsafe.Line(line)})
		}
	}
	_, _ = io.Copy(io.Discard, output)
}

var pushedDigest = regexp.MustCompile(`digest: (sha256:[0-9a-f]{64})`)

// Push sends an image to the registry in its name, and returns the name with its digest.
func Push(ctx context.Context, image string) (string, error) {
	output, err := exec.CommandContext(ctx, "docker", "push", "--", image).CombinedOutput()
	digest := pushedDigest.FindSubmatch(output)
	if err != nil || digest == nil {
		return "", fmt.Errorf("cannot push %s; check the registry's name, and \"docker login\":\n%s", image, termsafe.Tail(output))
	}
	return image + "@" + string(digest[1]), nil
}

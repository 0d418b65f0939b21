// Command floor measures the least that the work in bench/docker.py could cost
// on this engine: a shell on the far end of one stream, with no Python, guest or
// checks. It prints the medians in milliseconds, in the order of that file's rows.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"time"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A shell is a program in a new container.
type shell struct {
	io.Writer
	output io.Reader
	remove func()
}

func start(engine *client.Client, program string) shell {
	ctx := context.Background()
	id := must(engine.ContainerCreate(ctx, client.ContainerCreateOptions{
		Config:     &container.Config{Image: "paddock-lab:latest", Cmd: []string{program}, OpenStdin: true},
		HostConfig: &container.HostConfig{NetworkMode: "none", LogConfig: container.LogConfig{Type: "none"}},
	})).ID
	stream := must(engine.ContainerAttach(ctx, id, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true}))
	must(engine.ContainerStart(ctx, id, client.ContainerStartOptions{}))
	output, w := io.Pipe()
	go func() { _, _ = stdcopy.StdCopy(w, io.Discard, stream.Reader) }()
	remove := func() {
		must(engine.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true}))
		stream.Close()
	}
	return shell{Writer: stream.Conn, output: output, remove: remove}
}

// exchange sends some bytes, and waits for a number of bytes in return.
func (s shell) exchange(send []byte, receive int64) {
	must(s.Write(send))
	must(io.CopyN(io.Discard, s.output, receive))
}

func (s shell) run(command string) { s.exchange([]byte(command+"; echo\n"), 1) }

// median does some work count times, and returns the median time in milliseconds.
func median(count int, work func()) float64 {
	times := make([]float64, count)
	for i := range times {
		began := time.Now()
		work()
		times[i] = time.Since(began).Seconds() * 1000
	}
	slices.Sort(times)
	return times[count/2]
}

func main() {
	engine := must(client.New(client.FromEnv))
	sh := start(engine, "sh")
	defer sh.remove()
	cat := start(engine, "cat")
	defer cat.remove()
	const size = 50 << 20
	large := make([]byte, size)
	sample := func(command string, count int) float64 {
		return median(7, func() {
			s := start(engine, "sh")
			defer s.remove()
			for range count {
				s.run(command)
			}
		})
	}
	// A round trip of 1 KiB is the floor for both writing and reading a small file.
	smallFile := median(200, func() { cat.exchange(large[:1024], 1024) })
	command := median(200, func() { sh.run("/bin/true") })
	largeWrite := median(7, func() {
		sh.exchange(fmt.Appendf(nil, "echo; head -c %d >/tmp/large; echo\n", size), 1)
		sh.exchange(large, 1)
	})
	largeRead := median(7, func() { sh.exchange([]byte("cat /tmp/large\n"), size) })
	shortSample := sample("/bin/true", 1)
	longSample := sample("bash --login -c :", 20)
	_ = json.NewEncoder(os.Stdout).Encode([]float64{command, smallFile, smallFile, largeWrite, largeRead, shortSample, longSample})
}

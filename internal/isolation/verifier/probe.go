package verifier

import (
	"context"
	"errors"
	"io"
	"time"

	"paddock/internal/backendkit/verifiable"
	"paddock/internal/guest/client"
	"paddock/internal/isolation/verify"
	"paddock/internal/run/box"
	"paddock/internal/run/sandbox"
	"paddock/internal/util/retry"
)

// probeGrace is how long a cancelled probe has to end by itself, before the box's processes are searched for it.
const probeGrace = 30 * time.Second

// boxes gives the probes their way into a sandbox's boxes.
func (s *session) boxes(sb *sandbox.Sandbox, description verifiable.Description, in role) (all []*verify.Box) {
	for _, b := range sb.Boxes().All() {
		user := "0"
		if b.Config().OneUser || in == roleControl {
			user = ""
		}
		all = append(all, &verify.Box{
			Box:            b.Spec(),
			BoxDescription: description.Boxes[b.Name()],
			Finished:       b.Succeeded,
			RunGuest: func(ctx context.Context, output io.Writer, args ...string) error {
				err := probe(ctx, b, client.Command{Args: args, User: user, Stdout: output})
				return s.noteFault(ctx, in, err)
			},
			TryCommand: func(ctx context.Context, program string, trusted bool) error {
				_, err := b.Exec(ctx, box.Command{Command: client.Command{Args: []string{program}, Dir: "/"}, Trusted: trusted})
				return s.noteFault(ctx, in, err)
			},
		})
	}
	return all
}

// probe runs one of the guest's probes. A probe ends by itself or with its input, which ends when ctx does.
func probe(ctx context.Context, b *box.Box, cmd client.Command) error {
	if b.Config().Windows {
		return errors.New("there are no probes for Windows")
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	probeCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	input, inputWriter := io.Pipe()
	defer inputWriter.Close()
	stop := context.AfterFunc(ctx, func() {
		inputWriter.Close()
		_ = retry.Sleep(probeCtx, probeGrace)
		cancel()
	})
	defer stop()
	cmd.Stdin = input
	return b.Probe(probeCtx, cmd)
}

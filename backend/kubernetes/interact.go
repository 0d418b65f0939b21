package kubernetes

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"paddock/internal/util/retry"
)

const (
	// interactionTimeout bounds one attempt at an interaction, besides the probe's own time.
	interactionTimeout = 2 * time.Minute
	// maxInteractionOutput bounds what one attempt reads from a container.
	maxInteractionOutput = 8 << 20
)

var errContainerEnded = errors.New("its container ended")

// An interaction is the host's side of an exchange with a program in a container.
type interaction func(stdin io.Writer, stdout *bufio.Reader) error

// interact runs an idempotent command in a container, and retries if the stream breaks.
// Once the container has ended, it gives up with errContainerEnded.
func (p *pod) interact(ctx context.Context, container string, command []string, talk interaction) error {
	start := time.Now()
	backoff := retry.Backoff{First: 50 * time.Millisecond, Max: 2 * time.Second}
	for {
		err := p.interactOnce(ctx, container, command, talk)
		_, failed := errors.AsType[*programError](err)
		_, denied := errors.AsType[*rbacError](err)
		if err == nil || failed || denied || time.Since(start) > min(outage, p.run.StartTime) {
			return err
		}
		if err := sleepAbout(ctx, backoff.Next()); err != nil {
			return err
		}
		state, gone, _ := p.latest()
		if loss := lost(state, gone); loss != nil || containerState(state, container).Terminated != nil {
			return errors.Join(errContainerEnded, loss)
		}
	}
}

func (p *pod) interactOnce(ctx context.Context, container string, command []string, talk interaction) error {
	ctx, cancel := context.WithTimeout(ctx, interactionTimeout+p.run.policyTimeout)
	defer cancel() // which also closes the stream
	conn, err := p.exec(ctx, container, command...)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	err = talk(conn, bufio.NewReader(io.LimitReader(conn, maxInteractionOutput)))
	return conn.explain(err)
}

func readLine(from *bufio.Reader) (string, error) {
	text, err := from.ReadString('\n')
	return strings.TrimSpace(text), err
}

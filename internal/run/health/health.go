// Package health waits for a box's health check to pass.
package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"paddock/internal/guest/client"
	"paddock/internal/run/fault"
	"paddock/internal/util/retry"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// These are Docker's defaults.
const (
	defaultInterval = 30 * time.Second
	defaultTimeout  = 30 * time.Second
	defaultRetries  = 3
)

// A Box is where a check runs.
type Box interface {
	Exec(context.Context, client.Command) (*client.Result, error)
	// Connect joins in and out to a TCP port in the box, until the box's side closes.
	Connect(ctx context.Context, port uint16, in io.Reader, out io.Writer) error
}

// Merge fills the spec's check from the image's and from Docker's defaults. Either may be nil.
// It returns nil if there is nothing to check.
func Merge(stated, image *spec.Health) *spec.Health {
	h := *cmp.Or(stated, new(spec.Health))
	base := cmp.Or(image, new(spec.Health))
	if len(h.Command) == 0 {
		h.Command = base.Command
	}
	if h.Disabled || len(h.Command) == 0 && h.URL == "" {
		return nil
	}
	h.Interval = cmp.Or(h.Interval, base.Interval, defaultInterval)
	h.Timeout = cmp.Or(h.Timeout, base.Timeout, defaultTimeout)
	h.StartPeriod = cmp.Or(h.StartPeriod, base.StartPeriod)
	h.Retries = cmp.Or(h.Retries, base.Retries, defaultRetries)
	return &h
}

// Wait returns when a check from Merge has passed, or has failed for good.
//
// It checks more often than asked, to notice readiness when it comes. It counts only the
// failures that Docker's schedule would have seen, so it gives up no sooner than Docker does.
func Wait(ctx context.Context, box Box, h *spec.Health) error {
	begun := time.Now()
	nextCounted := begun.Add(max(h.StartPeriod, h.Interval))
	failures := 0
	pause := h.Delay
	for {
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
		tried := time.Now()
		failure, err := check(ctx, box, h)
		if failure == nil {
			return err
		}
		if !tried.Before(nextCounted) {
			failures++
			if failures >= h.Retries {
				return fmt.Errorf("its health check still fails after %s (%w)", time.Since(begun).Round(time.Second/10), failure)
			}
			nextCounted = time.Now().Add(h.Interval)
		}
		// The pause is a twentieth of the time so far. Readiness is then noticed at most that late, and a slow service costs few checks.
		pause = min(max(time.Since(begun)/20, 20*time.Millisecond), time.Second, h.Interval)
	}
}

// check returns why the box is not ready, or else why it cannot be asked.
func check(ctx context.Context, box Box, h *spec.Health) (failure, err error) {
	command := client.Command{Args: h.Command, Timeout: h.Timeout, OutputLimit: 1024}
	var request *http.Request
	if h.URL != "" {
		request, err = http.NewRequestWithContext(ctx, http.MethodGet, h.URL, nil)
		if err != nil {
			return nil, err
		}
		command.Builtin = true
		command.Dir = "/"
		command.Args = []string{"knock", request.URL.Port()}
	}
	result, err := box.Exec(ctx, command)
	switch {
	case fault.KindOf(err) == fault.KindTimeout, errors.Is(err, client.ErrGuestLost):
		return err, nil
	case err != nil:
		return nil, err
	case result.ExitCode != 0:
		return fmt.Errorf("exit code %d: %s", result.ExitCode, termsafe.Line(result.Stdout.Text()+result.Stderr.Text())), nil
	case request != nil && request.URL.Scheme != "tcp":
		return fetch(box, request, h.Timeout), nil
	}
	return nil, nil
}

// fetch asks a web server in the box, through its guest. Like a kubelet, it checks no certificate.
func fetch(box Box, request *http.Request, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(request.Context(), timeout)
	port, _ := strconv.ParseUint(request.URL.Port(), 10, 16)
	ours, theirs := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = box.Connect(ctx, uint16(port), theirs, theirs)
		theirs.Close()
	}()
	defer func() {
		cancel()
		ours.Close()
		<-done
	}()

	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return ours, nil },
		TLSClientConfig:        &tls.Config{InsecureSkipVerify: true},
		DisableKeepAlives:      true,
		MaxResponseHeaderBytes: 64 << 10,
	}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return errors.New(termsafe.Line(err.Error()))
	}
	response.Body.Close()
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}

package paddock

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// mergeHealth fills the spec's check from the image's and Docker's defaults.
func mergeHealth(stated, image *spec.Health) *spec.Health {
	h, base := *cmp.Or(stated, new(spec.Health)), cmp.Or(image, new(spec.Health))
	if len(h.Command) == 0 {
		h.Command = base.Command
	}
	if h.Disabled || len(h.Command) == 0 && h.URL == "" {
		return nil
	}
	h.Interval = cmp.Or(h.Interval, base.Interval, 30*time.Second)
	h.Timeout = cmp.Or(h.Timeout, base.Timeout, 30*time.Second)
	h.StartPeriod = cmp.Or(h.StartPeriod, base.StartPeriod)
	h.Retries = cmp.Or(h.Retries, base.Retries, 3)
	return &h
}

// awaitHealth checks more often than asked, to notice readiness when it comes.
// It counts only the failures that Docker's schedule would have seen, so it
// gives up no sooner than Docker does.
func (b *Box) awaitHealth(ctx context.Context, h *spec.Health) error {
	begun := time.Now()
	counts := begun.Add(max(h.StartPeriod, h.Interval))
	for failures, pause := 0, h.Delay; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		tried := time.Now()
		failure, err := b.checkHealth(ctx, h)
		if failure == nil {
			return err
		}
		if !tried.Before(counts) {
			if failures++; failures >= h.Retries {
				return fmt.Errorf("its health check still fails after %s (%w)", time.Since(begun).Round(time.Second/10), failure)
			}
			counts = time.Now().Add(h.Interval)
		}
		// A twentieth of the time so far: that much late at worst, and cheap for a slow service.
		pause = min(max(time.Since(begun)/20, 20*time.Millisecond), time.Second, h.Interval)
	}
}

// checkHealth returns why the box is not ready, or else why it cannot be asked.
func (b *Box) checkHealth(ctx context.Context, h *spec.Health) (failure, err error) {
	command := Command{Args: h.Command, Timeout: h.Timeout, OutputLimit: 1024, Trusted: true}
	var request *http.Request
	if h.URL != "" {
		if request, err = http.NewRequestWithContext(ctx, http.MethodGet, h.URL, nil); err != nil {
			return nil, err
		}
		command.self, command.Dir, command.Args = true, "/", []string{"knock", request.URL.Port()}
	}
	result, err := b.Exec(ctx, command)
	switch _, timedOut := errors.AsType[*TimeoutError](err); {
	case timedOut, errors.Is(err, errGuestLost):
		return err, nil
	case err != nil:
		return nil, err
	case result.ExitCode != 0:
		return fmt.Errorf("exit code %d: %s", result.ExitCode, termsafe.Line(result.Stdout.Text()+result.Stderr.Text())), nil
	case request != nil && request.URL.Scheme != "tcp":
		return b.fetch(request, h.Timeout), nil
	}
	return nil, nil
}

// fetch asks a web server in the box, through its guest. Like a kubelet, it
// checks no certificate.
func (b *Box) fetch(request *http.Request, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(request.Context(), timeout)
	port, _ := strconv.ParseUint(request.URL.Port(), 10, 16)
	ours, theirs := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = b.Connect(ctx, uint16(port), theirs, theirs)
		theirs.Close()
	}()
	defer func() {
		cancel()
		ours.Close()
		<-done
	}()
	transport := &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return ours, nil },
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
	}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return errors.New(termsafe.Line(err.Error()))
	}
	if response.Body.Close(); response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}

package server

import (
	"bytes"
	"net/http"
	"time"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/guest/client"
	"paddock/internal/run/box"
)

// maxTimeout keeps a timeout, in seconds, within a time.Duration.
const maxTimeout = 1e9

func decodeCommand(w http.ResponseWriter, r *http.Request) (box.Command, error) {
	var request api.ExecRequest
	if err := decode(w, r, &request); err != nil {
		return box.Command{}, err
	}
	if request.StdinID != "" {
		return box.Command{}, invalid("stdin_id is not for a stream")
	}
	return commandOf(&request), nil
}

func commandOf(request *api.ExecRequest) box.Command {
	c := client.Command{
		Dir:         string(request.Dir),
		User:        request.User,
		Env:         map[string]string{},
		Terminal:    request.Terminal,
		Timeout:     time.Duration(min(request.Timeout, maxTimeout) * float64(time.Second)),
		OutputLimit: request.OutputLimit,
	}
	for _, arg := range request.Args {
		c.Args = append(c.Args, string(arg))
	}
	for name, value := range request.Env {
		c.Env[name] = string(value)
	}
	if len(request.Stdin) > 0 {
		c.Stdin = bytes.NewReader(request.Stdin)
	}
	return box.Command{Command: c, Trusted: request.Trusted, Scoring: request.Scoring}
}

func (s *Server) exec(w http.ResponseWriter, r *http.Request, public *paddock.Box) error {
	var request api.ExecRequest
	if err := decode(w, r, &request); err != nil {
		return err
	}
	if err := s.inputs.supply(&request); err != nil {
		return err
	}
	// Shortcuts serve only the Inspect plugin, so paddock.Box.Exec does not have them.
	c := commandOf(&request)
	c.Shortcut = request.Shortcut
	result, err := (*box.Box)(public).Exec(r.Context(), c)
	if err != nil {
		return err
	}
	return sendJSON(w, api.ExecResult{
		ExitCode: result.ExitCode, Stdout: result.Stdout.Text(), Stderr: result.Stderr.Text(),
		StdoutCut: result.Stdout.Cut, StderrCut: result.Stderr.Cut, Gaps: public.Gaps(), TookShortcut: result.TookShortcut,
	})
}

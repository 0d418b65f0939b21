// Package mcp serves one box to a client of the Model Context Protocol.
//
// The client is taken for the model. No tool names a sandbox, a box, a user or
// a rule, so all of those stay as whoever started the server set them.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/isolation/profile"
)

// Options are what the client cannot change.
type Options struct {
	// User runs every command and owns every file. It defaults to the box's.
	User string
	// Timeout is the longest that a command may run.
	Timeout time.Duration
	Version string
}

// A session serves one client.
type session struct {
	Options
	sandbox *paddock.Sandbox
	box     *paddock.Box
	offered []string
	// fault is the session's first fault. Later calls get it too, since their results could not be trusted.
	fault atomic.Pointer[error]
}

// Serve answers one client until it leaves or ctx ends. It returns the first fault, if there was one.
func Serve(ctx context.Context, transport sdk.Transport, sandbox *paddock.Sandbox, box *paddock.Box, options Options) error {
	info := sandbox.Info()
	level, err := profile.Parse(info.Profile)
	if err != nil {
		return err
	}
	s := &session{Options: options, sandbox: sandbox, box: box}
	server := sdk.NewServer(&sdk.Implementation{Name: "paddock", Version: options.Version}, &sdk.ServerOptions{
		Instructions: instructions(level), Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	for _, t := range s.tools() {
		if level.T == 0 || slices.Contains(info.Tools, t.name) {
			t.add(server)
			s.offered = append(s.offered, t.name)
		}
	}
	if level.T == 1 && s.offered == nil {
		return errors.New("the profile is T1, and x-paddock.tools lists none of exec, read_file and write_file; " +
			"list those that the client may call")
	}
	server.AddReceivingMiddleware(s.guard(ctx))
	err = server.Run(ctx, transport)
	if fault := s.fault.Load(); fault != nil {
		return *fault
	}
	return err
}

func instructions(level profile.Profile) string {
	text := []string{"These tools work in one sandbox, whose files and background processes last until you disconnect."}
	switch level.N {
	case 1:
		text = append(text, "It can reach only the hosts on its allowlist.")
	case 2:
		text = append(text, "It has no access to the internet.")
	}
	if level.T == 1 {
		text = append(text, "Only certain programs may run, and no shell: pass args, not command.")
	}
	return strings.Join(text, " ")
}

// guard records calls of tools that are not offered, and ends each call with the session.
func (s *session) guard(life context.Context) sdk.Middleware {
	return func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
			call, ok := request.(*sdk.CallToolRequest)
			if !ok || call.Params == nil {
				return next(ctx, method, request)
			}
			if name := call.Params.Name; name != "" && !slices.Contains(s.offered, name) {
				if err := s.sandbox.RecordTool(paddock.ToolRecord{Name: name, Verdict: "rejected"}); err != nil {
					return nil, s.routeError(ctx, err)
				}
			}
			if fault := s.fault.Load(); fault != nil {
				return nil, s.routeError(ctx, *fault)
			}
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			stopWatching := context.AfterFunc(life, cancel)
			defer stopWatching()
			return next(ctx, method, request)
		}
	}
}

// routeError makes a fault an error of the protocol, which is for the client's
// program. Any other error becomes the tool's result, which is for the model.
func (s *session) routeError(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	switch e := api.ErrorOf(err); e.Kind {
	case api.KindFault:
		s.fault.CompareAndSwap(nil, &err)
		return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: e.Message}
	case api.KindTimeout:
		return fmt.Errorf("%w\n%s", err, e.Output)
	}
	return err
}

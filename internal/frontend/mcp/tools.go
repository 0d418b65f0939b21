package mcp

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"paddock"
)

// These limits keep a result within what a model can read.
const (
	outputLimit = 64 << 10
	readLimit   = 1 << 20
)

type tool struct {
	name string
	add  func(*sdk.Server)
}

func define[In, Out any](s *session, t *sdk.Tool, do func(context.Context, In) (Out, error)) tool {
	return tool{t.Name, func(server *sdk.Server) {
		sdk.AddTool(server, t, func(ctx context.Context, _ *sdk.CallToolRequest, in In) (*sdk.CallToolResult, Out, error) {
			out, err := do(ctx, in)
			return nil, out, s.routeError(ctx, err)
		})
	}}
}

func (s *session) tools() []tool {
	return []tool{
		define(s, &sdk.Tool{
			Name: "exec",
			Description: fmt.Sprintf(
				"Run a command in the sandbox, for at most %s. Returns its exit code and the last 64 KiB of each stream.", s.Timeout),
		}, s.exec),
		define(s, &sdk.Tool{
			Name:        "read_file",
			Description: "Read a file of up to 1 MiB from the sandbox.",
			Annotations: &sdk.ToolAnnotations{ReadOnlyHint: true},
		}, s.readFile),
		define(s, &sdk.Tool{
			Name:        "write_file",
			Description: "Create or overwrite a file in the sandbox, and the folders above it.",
			Annotations: &sdk.ToolAnnotations{IdempotentHint: true},
		}, s.writeFile),
	}
}

type execInput struct {
	Command string   `json:"command,omitempty" jsonschema:"a line for sh; give this or args"`
	Args    []string `json:"args,omitempty" jsonschema:"a program and its arguments, run without a shell"`
	Stdin   string   `json:"stdin,omitempty" jsonschema:"the command's standard input"`
	Cwd     string   `json:"cwd,omitempty" jsonschema:"the folder to run in"`
	Timeout float64  `json:"timeout,omitempty" jsonschema:"seconds after which the command, and all that it started but daemons, is ended"`
}

type execOutput struct {
	ExitCode int    `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
}

func (s *session) exec(ctx context.Context, in execInput) (execOutput, error) {
	if (in.Command == "") == (len(in.Args) == 0) {
		return execOutput{}, fmt.Errorf("%w: give either command or args", paddock.ErrInvalid)
	}
	c := paddock.Command{
		Args: in.Args, Dir: in.Cwd, User: s.User, Stdin: strings.NewReader(in.Stdin), Timeout: s.Timeout, OutputLimit: outputLimit,
	}
	if in.Command != "" {
		c.Args = []string{"sh", "-c", in.Command}
	}
	if in.Timeout > 0 && in.Timeout < s.Timeout.Seconds() {
		c.Timeout = max(time.Duration(in.Timeout*float64(time.Second)), time.Millisecond) // zero would be none
	}
	result, err := s.box.Exec(ctx, c)
	if err != nil {
		return execOutput{}, err
	}
	return execOutput{result.ExitCode, result.Stdout.Text(), result.Stderr.Text()}, nil
}

type readInput struct {
	Path string `json:"path"`
}

type content struct {
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"the content is not text, and is in base64"`
}

func (s *session) readFile(ctx context.Context, in readInput) (content, error) {
	data, err := s.box.ReadFile(ctx, in.Path, paddock.ReadOptions{User: s.User, Limit: readLimit})
	if errors.Is(err, paddock.ErrTooLarge) {
		err = fmt.Errorf("%w of 1 MiB; read a part of it with exec", err)
	}
	if !utf8.Valid(data) {
		return content{base64.StdEncoding.EncodeToString(data), true}, err
	}
	return content{Content: string(data)}, err
}

type writeInput struct {
	Path string `json:"path"`
	content
}

type writeOutput struct {
	Bytes int `json:"bytes"`
}

func (s *session) writeFile(ctx context.Context, in writeInput) (_ writeOutput, err error) {
	data := []byte(in.Content)
	if in.Base64 {
		if data, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return writeOutput{}, fmt.Errorf("%w: %w", paddock.ErrInvalid, err)
		}
	}
	err = s.box.WriteFile(ctx, in.Path, bytes.NewReader(data), paddock.WriteOptions{User: s.User})
	return writeOutput{Bytes: len(data)}, err
}

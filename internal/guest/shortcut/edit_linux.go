package shortcut

import (
	"cmp"
	"io"
	"os"
	"slices"
	"strings"

	"paddock/internal/guest/editor"
	"paddock/internal/guest/pyjson"
	"paddock/internal/guest/self"
	"paddock/internal/guest/wire"
)

// toolErrorCode is the JSON-RPC code of an error that Inspect shows to the model.
const toolErrorCode = -32099

// Edit is the subcommand that stands for Inspect's program when that serves text_editor.
// Unlike the other shortcuts it has a process of its own, since it may have to become another user.
func Edit(args []string) error {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	os.Exit(edit(&Call{Args: args, Env: os.Environ(), Input: input, Stdout: os.Stdout, Stderr: os.Stderr}))
	return nil
}

func edit(c *Call) int {
	program, ok := c.program()
	if !ok || !c.usesUTF8() {
		return wire.ExitDeclined
	}
	value, _ := pyjson.Parse(string(c.Input))
	request, _ := value.(pyjson.Object)
	params, _ := request.Get("params").(pyjson.Object)
	id, hasID := request.Get("id").(int)
	if !hasID || len(request) != 4 || request.Get("jsonrpc") != "2.0" || request.Get("method") != "text_editor" {
		return wire.ExitDeclined
	}
	if i := params.Index("_run_as"); i >= 0 {
		if !become(params[i].Value) {
			return wire.ExitDeclined
		}
		params = slices.Delete(params, i, i+1)
	}

	plan, ok := editor.Prepare(params)
	if !ok || int64(len(editorReply(id, plan.Outcome))) > program.replyLimit {
		return wire.ExitDeclined
	}
	self.ReserveThreads(1) // in a box that has used up its processes, this fails while the host can still run the command
	c.accept(program.stamp)
	outcome, ok := plan.Apply()
	if !ok {
		return wire.ExitDeclined
	}
	_, _ = c.Stdout.Write(editorReply(id, outcome))
	return 0
}

// usesUTF8 reports whether Python would read and write files as UTF-8. It does so in the C locale too.
func (c *Call) usesUTF8() bool {
	locale := cmp.Or(c.variable("LC_ALL"), c.variable("LC_CTYPE"), c.variable("LANG"), "C")
	_, encoding, _ := strings.Cut(strings.ToLower(locale), ".")
	return locale == "C" || locale == "POSIX" || encoding == "utf-8" || encoding == "utf8"
}

func editorReply(id int, outcome editor.Outcome) []byte {
	body := pyjson.Member{Name: "result", Value: outcome.Text}
	if outcome.Failed {
		body.Name = "error"
		body.Value = pyjson.Object{{Name: "code", Value: toolErrorCode}, {Name: "message", Value: outcome.Text}}
	}
	reply := pyjson.Object{{Name: "jsonrpc", Value: "2.0"}, body, {Name: "id", Value: id}}
	return append(pyjson.Append(nil, reply), '\n')
}

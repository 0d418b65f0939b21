package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"paddock/internal/backendkit/optional"
	"paddock/internal/guest/wire"
	"paddock/internal/run/fault"
)

// minShortcutOutput is the smallest output limit that is sure to keep a shortcut's acceptance.
const minShortcutOutput = 4096

// shortcuts has the guest's subcommand for each value of Command.Shortcut, and the key of its stamp in Client.stamps.
var shortcuts = map[string]struct{ subcommand, stampKey string }{
	"verify":  {wire.ShortcutVerify, "utilities"},
	"folder":  {wire.ShortcutFolder, "folder utilities"},
	"forward": {wire.ShortcutForward, "program"},
	"edit":    {wire.ShortcutEdit, "program"},

	"start-server": {wire.ShortcutStartServer, "none"},
}

// canTakeShortcut reports whether the command names a shortcut that this box has, and all its input travels with it.
func (c *Client) canTakeShortcut(cmd *Command) bool {
	if _, known := shortcuts[cmd.Shortcut]; !known {
		return false
	}
	_, polled := c.box.(optional.Poller)
	input, sized := cmd.Stdin.(sizedReader)
	inputFits := cmd.Stdin == nil || sized && input.Len() <= wire.MaxChunk
	outputFits := cmd.OutputLimit == 0 || cmd.OutputLimit >= minShortcutOutput
	boxCan := !polled && !c.config.Windows && !c.revived
	return boxCan && inputFits && outputFits && !cmd.streams() && cmd.Terminal == nil
}

// execWithShortcut asks the guest for the command's result, and runs the command only if the guest declines.
func (c *Client) execWithShortcut(ctx context.Context, cmd Command) (*Result, error) {
	shortcut := shortcuts[cmd.Shortcut]
	cmd.Shortcut = ""
	substitute := cmd
	if cmd.Stdin != nil {
		input, err := io.ReadAll(cmd.Stdin)
		if err != nil {
			return nil, fmt.Errorf("reading the command's input: %w", err)
		}
		cmd.Stdin = bytes.NewReader(input)
		substitute.Stdin = bytes.NewReader(input)
	}
	stored, _ := c.stamps.Load(shortcut.stampKey)
	stamp, _ := stored.(string)
	substitute.Builtin = true
	substitute.Args = append([]string{shortcut.subcommand, stamp}, cmd.Args...)

	result, err := c.Exec(ctx, substitute)
	if timeout, ok := errors.AsType[*fault.TimeoutError](err); ok {
		_, timeout.Stderr.Data, _ = wire.CutAcceptance(timeout.Stderr.Data)
	}
	if _, notStarted := errors.AsType[*fs.PathError](err); notStarted {
		return c.Exec(ctx, cmd)
	}
	if err != nil {
		return nil, err
	}
	stamp, rest, accepted := wire.CutAcceptance(result.Stderr.Data)
	if !accepted || result.ExitCode == wire.ExitDeclined {
		return c.Exec(ctx, cmd)
	}
	c.stamps.LoadOrStore(shortcut.stampKey, stamp)
	result.Stderr.Data = rest
	result.TookShortcut = true
	return result, nil
}

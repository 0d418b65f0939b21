package wire

import (
	"bytes"
	"encoding/hex"
)

// A shortcut is a subcommand of the guest that gives the result of one of Inspect's commands without running it.
// Its arguments are a stamp, and then the command. The stamp is a digest of the files that the command would
// run, as an earlier shortcut found them, or is empty the first time.
//
// Before a shortcut has any effect, it starts its standard error with an Acceptance. If it ends without
// one, or with ExitDeclined, it has had no effect and the host runs the command itself.
const (
	// ShortcutVerify stands for the script that checks the folder of Inspect's program.
	ShortcutVerify = "shortcut-verify"
	// ShortcutFolder stands for the same script when that makes a folder of a sandbox service, or writes to it.
	ShortcutFolder = "shortcut-folder"
	// ShortcutForward stands for Inspect's program when that only passes a request to its server.
	ShortcutForward = "shortcut-forward"
	// ShortcutEdit stands for Inspect's program when that serves the tool text_editor.
	ShortcutEdit = "shortcut-edit"
	// ShortcutStartServer stands for Inspect's program when that starts its server. It accepts only once it has succeeded.
	ShortcutStartServer = "shortcut-start-server"

	// ExitDeclined is the exit code of a shortcut that has had no effect.
	ExitDeclined = 75
	// StampSize is the length of a stamp, which is hexadecimal.
	StampSize = 64
)

const acceptancePrefix = "accepted "

// Acceptance returns the line with which a shortcut takes responsibility for a command.
func Acceptance(stamp string) []byte { return []byte(acceptancePrefix + stamp + "\n") }

// CutAcceptance removes the Acceptance from the start of a shortcut's standard error, if it is there.
func CutAcceptance(stderr []byte) (stamp string, rest []byte, found bool) {
	line, rest, whole := bytes.Cut(stderr, []byte("\n"))
	digits, found := bytes.CutPrefix(line, []byte(acceptancePrefix))
	if !whole || !found || len(digits) != StampSize {
		return "", stderr, false
	}
	if _, err := hex.DecodeString(string(digits)); err != nil {
		return "", stderr, false
	}
	return string(digits), rest, true
}

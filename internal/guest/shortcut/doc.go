// Package shortcut gives the results of some of Inspect's commands without starting their programs.
//
// Each shortcut handles only the plain case, in which it can tell what the command would do. It declines
// any other before it has had an effect, and the host then runs the command. wire.ShortcutVerify has the protocol.
package shortcut

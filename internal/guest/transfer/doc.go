// Package transfer holds the subcommands that carry data between a box and the host on standard input and output:
// directory trees, and connections to the box's ports. The host runs them as ordinary commands.
package transfer

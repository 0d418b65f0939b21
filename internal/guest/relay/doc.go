// Package relay holds the subcommands through which the host reaches a guest when it has no open stream to one:
// after the stream has broken, or on a transport that can only run a program to its end.
package relay

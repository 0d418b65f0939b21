// Package boot holds the subcommands that run in a Linux box before its main command, or as its first process.
// They make up for what a runtime cannot do itself: reap orphans, choose a user, fill a volume or protect a directory.
package boot

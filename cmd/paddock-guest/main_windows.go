package main

import "os"

// systemSubcommands is empty, since the remaining subcommands serve Linux containers.
var systemSubcommands map[string]subcommand

// arguments returns the subcommand's name, followed by its arguments.
func arguments() []string { return os.Args[1:] }

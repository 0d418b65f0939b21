// Package probe holds the subcommands that test a box's isolation from within.
//
// They only report what they see, and the host judges it. Most also run a control,
// which shows that the probe would have found what it looks for.
package probe

// Package process lists the processes of a Linux box, and finds programs and reports their exits as a shell does.
package process

// These are the exit codes that a shell gives for a program that it could not start.
const (
	ExitCannotRun = 126
	ExitNotFound  = 127
)

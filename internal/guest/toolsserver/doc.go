// Package toolsserver starts the server of Inspect's sandbox tools, and leaves what Inspect's launcher would leave.
// The launcher is the same Python program as the server, and takes as long to load.
package toolsserver

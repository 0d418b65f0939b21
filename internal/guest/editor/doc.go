// Package editor does what Inspect's text_editor tool does to a text file, with the same words and the same undo history.
//
// It declines whatever is unusual, such as a folder, a device, bytes that are not UTF-8 or a missing permission.
// Inspect's own program then serves the call, and the two can take turns.
package editor

// Package users says who the guest runs as, and looks up the other users of its box.
package users

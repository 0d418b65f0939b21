package state

import (
	"fmt"
	"os"
	"path/filepath"
)

// Dir returns the directory for runs.
func Dir() (string, error) { return userDir("PADDOCK_STATE_DIR", "XDG_STATE_HOME", ".local/state") }

// CacheDir returns the directory for images and unpacked programs.
func CacheDir() (string, error) { return userDir("PADDOCK_CACHE_DIR", "XDG_CACHE_HOME", ".cache") }

// userDir tries Paddock's own variable, then the XDG variable, and then a path in the home directory.
func userDir(ownVariable, xdgVariable, inHome string) (string, error) {
	if dir := os.Getenv(ownVariable); dir != "" {
		return filepath.Abs(dir)
	}
	if dir := os.Getenv(xdgVariable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "paddock"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set it or %s", err, ownVariable)
	}
	return filepath.Join(home, inHome, "paddock"), nil
}

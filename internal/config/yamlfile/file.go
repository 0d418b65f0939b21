// Package yamlfile reads a user's config files, within bounds, and records where their keys are.
//
// A loader calls [ReadFile] and [Parse], decodes the document into plain maps and lists, and reads
// those through [Value] and [Object], which record each problem with its key and line.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

const maxFileSize = 4 << 20

// ReadFile reads a config file, or a small file that a config names.
func ReadFile(name string) ([]byte, error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no file %s; check the path", name)
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder; name a file in it", name)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFileSize>>20)
	}
	return content, err
}

// Resolve returns name if it is absolute, and otherwise joins it to dir.
func Resolve(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

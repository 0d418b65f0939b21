package build

import (
	"errors"
	"fmt"
	"strings"

	"github.com/distribution/reference"
)

// CheckName says why no engine or cluster can have an image of this name, or returns nil. No name is no fault.
func CheckName(image string) error {
	if _, err := reference.ParseAnyReference(image); err != nil && image != "" {
		return fmt.Errorf("%q is not an image name; write it in lower case as NAME[:TAG] or NAME@DIGEST", image)
	} else if strings.TrimSuffix(image, ":latest") == "localhost/paddock-host" {
		return errors.New("only the embedded backend has this image; use --backend embedded")
	}
	return nil
}

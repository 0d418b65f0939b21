package build

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"paddock/spec"
)

// CheckName says why no engine or cluster can have an image of this name, or returns nil. An empty name is accepted.
func CheckName(image string) error {
	if _, err := reference.ParseAnyReference(image); err != nil && image != "" {
		return fmt.Errorf("%q is not an image name; write it in lower case as NAME[:TAG] or NAME@DIGEST", image)
	}
	if strings.TrimSuffix(image, ":latest") == "localhost/paddock-host" {
		return errors.New("only the embedded backend has this image; use --backend embedded")
	}
	return nil
}

// Key returns text that is the same for two boxes exactly when they ask for the same build.
func Key(b *spec.Box) string {
	settings := *b.Build
	settings.Prebuilt = false
	text, _ := json.Marshal([]any{settings, b.Platform, b.Image})
	return fmt.Sprintf("%x", sha256.Sum256(text))[:16]
}

// Tag returns the name of a box's built image: the spec's, or else one made from Key, so that a later run finds it.
func Tag(b *spec.Box) string {
	if b.Image != "" {
		return b.Image
	}
	return "paddock-build:" + Key(b)
}

// Origin returns the box whose settings decide the image of b: the one that
// builds an image of the name that b uses, or else b.
func Origin(s *spec.Spec, b *spec.Box) *spec.Box {
	builder := slices.IndexFunc(s.Boxes, func(other spec.Box) bool { return other.Build != nil && other.Image == b.Image })
	if b.Build != nil || b.Image == "" || builder < 0 {
		return b
	}
	return &s.Boxes[builder]
}

// Title names a box's build in messages.
func Title(b *spec.Box) string { return "the image of service " + b.Name }

// Rounds returns the indexes of a spec's boxes in two groups, whose images must be prepared one
// group after the other. Builds come first, since another service may name the image that one makes.
func Rounds(s *spec.Spec) [2][]int {
	var built, named []int
	for i, b := range s.Boxes {
		if b.Build != nil {
			built = append(built, i)
		} else {
			named = append(named, i)
		}
	}
	return [2][]int{built, named}
}

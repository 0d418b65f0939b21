package build

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"

	"paddock/internal/run/fault"
	"paddock/internal/util/termsafe"
)

var pushedDigest = regexp.MustCompile(`digest: (sha256:[0-9a-f]{64})`)

// Push sends an image to the registry in its name, and returns the name with its digest.
func Push(ctx context.Context, image string) (string, error) {
	output, err := exec.CommandContext(ctx, "docker", "push", "--", image).CombinedOutput()
	digest := pushedDigest.FindSubmatch(output)
	if err != nil || digest == nil {
		tail := termsafe.Tail(output)
		return "", fault.Quoting(fmt.Errorf("cannot push %s; check the registry's name, and \"docker login\":\n%s", image, tail), tail)
	}
	return image + "@" + string(digest[1]), nil
}

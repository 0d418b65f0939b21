package yamlfile

import (
	"fmt"
	"strings"
	"testing"

	"paddock/spec"
)

func TestSyntaxErrorsNameWhatPastingLeaves(t *testing.T) {
	for text, want := range map[string]string{
		"```yaml\na: 1\n```\n":      "remove the ``` lines",
		"a:\n\tb: 1\n":              "line 2 is indented with a tab",
		"a:\n  b:\u00a01\n  c: 2\n": "line 2 has a no-break space",
	} {
		if _, err := Parse([]byte(text), new(spec.Origin), nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

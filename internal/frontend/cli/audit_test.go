package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"paddock/internal/audit"
	"paddock/internal/util/termsafe"
)

func TestAuditFilters(t *testing.T) {
	for flags, want := range map[string]string{
		"--denied":                           "exec network omitted refused",
		"--sample 8":                         "refused",
		"--sample 7 --kind fault,refused":    "omitted fault",
		"--label task=ctf --label epoch=2":   "",
		"--sandbox 3f --kind begin,close":    "omitted close",
		"--box default --kind fault,stopped": "omitted stopped",
		"--since 2000-01-01": "begin start network probe open transfer file exec exit exec network tool port snapshot " +
			"verify omitted stopped fault close refused end",
	} {
		cmd := new(cobra.Command)
		filter := addAuditFilter(cmd)
		log, err := os.Open("../../audit/testdata/v1.jsonl")
		if err != nil || cmd.ParseFlags(strings.Fields(flags)) != nil || filter.validate() != nil {
			t.Fatal(flags, err)
		}
		var got []string
		_, err = audit.Read(log, func(r *audit.Record) error {
			if line := auditLine(r); strings.Contains(line, "\n") || termsafe.Text(line) != line {
				t.Errorf("%q is not safe to print", line)
			} else if filter.passes(r) {
				got = append(got, string(r.Kind))
			}
			return nil
		})
		log.Close()
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %v, %v", flags, got, err)
		}
	}
}

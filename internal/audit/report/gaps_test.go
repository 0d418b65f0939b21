package report

import (
	"fmt"
	"strings"
	"testing"

	"paddock/internal/audit"
)

func TestMissingFeaturesAreShownWithTheirSamples(t *testing.T) {
	gap := func(sandbox, feature string) audit.Record {
		return audit.Record{Kind: audit.KindGap, Sandbox: sandbox, Box: "default", Gap: &audit.Gap{Feature: feature, Backend: "docker"}}
	}
	labelled := func(o *audit.Open) { o.Labels = map[string]string{"task": "ctf", "sample": "17"} }
	records := []audit.Record{opened("a", labelled), passed("a"), gap("a", "hardware watchpoints")}
	checkPage(t, read(t, logOf("r", append(records, end)...), Options{}), Verified,
		"Boxes needed 1 feature that", "hardware watchpoints", "ctf/17", ">docker<")

	for i := range maxRows {
		records = append(records, gap(fmt.Sprint(i), "hardware watchpoints"))
	}
	records = append(records, gap("last", "32-bit programs"), end)
	checkPage(t, read(t, logOf("r", records...), Options{}), Verified, "sandbox 0", "32-bit programs")

	if page := pageOf(t, read(t, logOf("r", opened("a"), end), Options{})); strings.Contains(page, "Missing features") {
		t.Error("a run without gaps has the table")
	}
}

package report

import (
	"cmp"

	"paddock/internal/audit"
)

// A gapSummary counts the features that boxes needed and their kernel lacks, and the samples that needed them.
type gapSummary struct {
	features, samples tally
	// names has the task and sample of each sandbox that is open.
	names map[string]string
}

func (g *gapSummary) open(r *audit.Record) {
	labels := r.Open.Labels
	if labels["sample"] == "" || len(g.names) >= maxTracked {
		return
	}
	if g.names == nil {
		g.names = map[string]string{}
	}
	g.names[name(r.Sandbox)] = name(labels["task"] + "/" + labels["sample"])
}

func (g *gapSummary) close(r *audit.Record) { delete(g.names, name(r.Sandbox)) }

// add reports whether the record is the first about its feature.
func (g *gapSummary) add(r *audit.Record) bool {
	feature := name(r.Gap.Feature)
	sandbox := name(r.Sandbox)
	g.samples.add(1, feature, cmp.Or(g.names[sandbox], "sandbox "+sandbox), name(r.Box), name(r.Gap.Backend))
	return g.features.add(1, feature)
}

// tables has the totals too if there are more samples than the page shows.
func (g *gapSummary) tables() []table {
	samples := g.samples.fill(table{
		Title: "Missing features",
		Lead: "Programs needed these features of Linux, which the box's kernel lacks. " +
			"A failure in these samples may not be the model's.",
		Columns: columns("Feature", "Sample:code", "Box:code", "Backend that has it:short", "Times:count"),
	})
	if samples.LeftOut == "" {
		return []table{samples}
	}
	return []table{samples, g.features.fill(table{Title: "Missing features in all", Columns: columns("Feature", "Boxes:count")})}
}

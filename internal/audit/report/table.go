package report

import (
	"cmp"
	"slices"
	"strings"
)

// How many different rows a tally counts, and how many of them the page shows.
const (
	maxCounted = 2000
	maxRows    = 25
)

// A table is a part of the page. Its cells have been through clip.
type table struct {
	Title, Lead string
	// None stands in for the rows if there are none. Without it, an empty table is not shown.
	None    string
	Columns []column
	Rows    [][]string
	LeftOut string
}

// A column has a Style of "code", "count", "mark", "short" or none.
type column struct{ Title, Style string }

// columns reads each as "Title" or "Title:style".
func columns(described ...string) (list []column) {
	for _, d := range described {
		title, style, _ := strings.Cut(d, ":")
		list = append(list, column{title, style})
	}
	return list
}

// A tally counts equal rows, in bounded memory.
type tally struct {
	rows  []*counted
	byKey map[string]*counted
	// total includes the rows that came when there was no room to tell them apart.
	total int64
}

type counted struct {
	cells []string
	count int64
}

// add counts a row, and reports whether it is a new one.
func (t *tally) add(count int64, cells ...string) bool {
	t.total += count
	key := strings.Join(cells, "\n")
	if row := t.byKey[key]; row != nil {
		row.count += count
		return false
	}
	if len(t.rows) == maxCounted {
		return false
	}
	if t.byKey == nil {
		t.byKey = map[string]*counted{}
	}
	t.byKey[key] = &counted{strings.Split(key, "\n"), count}
	t.rows = append(t.rows, t.byKey[key])
	return true
}

// fill adds the most frequent rows to a table, each with its count at the end.
func (t *tally) fill(into table) table {
	rows := slices.Clone(t.rows)
	rest := t.total
	slices.SortStableFunc(rows, func(a, b *counted) int { return cmp.Compare(b.count, a.count) })
	for _, row := range atMost(rows, maxRows) {
		into.Rows = append(into.Rows, append(slices.Clone(row.cells), number(row.count)))
		rest -= row.count
	}
	if len(rows) > maxRows {
		left := plural(int64(len(rows)-maxRows), "more row")
		if len(rows) == maxCounted {
			left = "at least " + left
		}
		into.LeftOut += "Left out: " + left + ", with a count of " + number(rest) + " in all. "
	}
	return into
}

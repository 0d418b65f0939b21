package report

import (
	"slices"
	"time"
)

// How many slices the run's time is cut into, and how many notes are kept from each end of it.
const (
	maxSlices = 60
	maxNotes  = 12
)

type lane int

const (
	starts lane = iota
	commands
	connections
	denials
	refusals
	faults
	lanes // the number of lanes
)

var laneTitles = [lanes]string{"Sandboxes started", "Commands run", "Connections allowed", "Attempts denied", "Calls rejected", "Faults"}

// A timeline counts records in slices of time, which double in length as the log goes on.
type timeline struct {
	start       time.Time
	slice       time.Duration
	counts      [lanes][maxSlices]int64
	first, last [][]string // the rows of the earliest and the latest notes
	notes       int64      // including those that were dropped
}

// place returns the index of a time's slice, after widening the slices until there is one.
// A clock that was set back gives the first.
func (t *timeline) place(at time.Time) int {
	since := max(at.Sub(t.start), 0)
	t.slice = max(t.slice, time.Millisecond)
	for since/t.slice >= maxSlices {
		t.widen()
	}
	return int(since / t.slice)
}

// widen doubles the length of a slice, and merges the counts in pairs.
func (t *timeline) widen() {
	t.slice *= 2
	for l, old := range t.counts {
		t.counts[l] = [maxSlices]int64{}
		for i, n := range old {
			t.counts[l][i/2] += n
		}
	}
}

func (t *timeline) count(l lane, at time.Time) {
	i := t.place(at)
	t.counts[l][i]++
}

func (t *timeline) note(at time.Time, what, detail string) {
	row := []string{formatTime(at), what, detail}
	t.notes++
	if len(t.first) < maxNotes {
		t.first = append(t.first, row)
		return
	}
	if len(t.last) == maxNotes {
		t.last = t.last[1:]
	}
	t.last = append(t.last, row)
}

func (t *timeline) table() table {
	rows := t.first
	if left := t.notes - 2*maxNotes; left > 0 {
		rows = append(slices.Clone(rows), []string{"", "Left out: " + plural(left, "event"), ""})
	}
	return table{
		Columns: columns("Time (UTC):short", "Event", "Detail:code"), Rows: slices.Concat(rows, t.last),
		Lead: "A denial, a rejection or a fault is listed only the first time that it happens.",
	}
}

// A chart has a row of bars for each lane, in a space that is Slices wide and 100 high.
type chart struct {
	Slices          int
	From, To, Slice string
	Lanes           []chartLane
}

type chartLane struct {
	Title, Total string
	Bars         []bar
}

type bar struct{ X, Y, Height int }

func (t *timeline) chart(end time.Time) chart {
	c := chart{Slices: t.place(end) + 1, From: formatTime(t.start), To: formatTime(end)}
	c.Slice = t.slice.String()
	if t.slice > 10*time.Second {
		c.Slice = t.slice.Round(time.Second).String()
	}
	for l, counts := range t.counts {
		row := chartLane{Title: laneTitles[l]}
		most := slices.Max(counts[:])
		var total int64
		for i, n := range counts {
			total += n
			if n > 0 {
				height := int(10 + 90*n/most)
				row.Bars = append(row.Bars, bar{i, 100 - height, height})
			}
		}
		row.Total = number(total)
		c.Lanes = append(c.Lanes, row)
	}
	return c
}

package report

import (
	"fmt"
	"slices"
	"strings"

	"paddock/internal/audit"
)

// How many boxes and networks a picture has room for.
const (
	maxBoxes    = 24
	maxNetworks = 8
)

// The picture's text is ASCII in a font of fixed pitch, so its size is known without a browser.
const (
	charWidth  = 7.4 // at 12px, with some to spare
	lineHeight = 16
	padding    = 8
	railPitch  = 14
)

// A picture gives each box a row, with its ways out to the right. Each network is
// a rail down the left, with a dot for each of its boxes. So no line crosses a label.
type picture struct {
	Style         string
	Width, Height int
	// Wall is the width of the sandbox.
	Wall  int
	Paths []path
	Dots  []dot
	Cards []card
}

type path struct{ Style, D string }

type dot struct{ X, Y int }

// A card is a frame around lines of text.
type card struct {
	Style               string
	X, Y, Width, Height int
	Lines               []label
}

type label struct {
	X, Y   int
	Strong bool
	Text   string
}

// wrap breaks text into lines of at most width characters, after a separator where it can.
func wrap(text string, width int) (lines []string) {
	for len(text) > width {
		end := strings.LastIndexByte(text[:width+1], ' ') + 1
		if end <= width/3 {
			end = strings.LastIndexAny(text[:width], "/-_.:@") + 1
		}
		if end <= width/3 {
			end = width
		}
		lines, text = append(lines, strings.TrimSpace(text[:end])), text[end:]
	}
	return append(lines, text)
}

// card adds one, with a title in bold, and returns its height. Its texts have been through clip.
func (p *picture) card(style string, x, y, width int, title string, details ...string) int {
	c := card{Style: style, X: x, Y: y, Width: width}
	for i, text := range append([]string{title}, details...) {
		if text == "" {
			continue
		}
		for _, line := range wrap(ascii(text), int(float64(width-2*padding)/charWidth)) {
			c.Lines = append(c.Lines, label{x + padding, y + padding + 12 + len(c.Lines)*lineHeight, i == 0, line})
		}
	}
	c.Height = len(c.Lines)*lineHeight + 2*padding
	p.Cards = append(p.Cards, c)
	return c.Height
}

func (p *picture) path(style, format string, args ...any) {
	p.Paths = append(p.Paths, path{style, fmt.Sprintf(format, args...)})
}

// draw lays out a sandbox in a given width.
func draw(o *audit.Open, style string, width int) picture {
	const middle = padding + lineHeight/2 // of a card's first line
	p := picture{Style: style, Width: width}
	networks, boxes := o.Networks[:min(len(o.Networks), maxNetworks)], o.Boxes[:min(len(o.Boxes), maxBoxes)]
	rail := func(i int) int { return padding + 6 + i*railPitch }
	left, gap := padding+len(networks)*railPitch+min(len(networks), 1)*4, width/16
	boxWidth := (width - left - gap) / 2
	right := left + boxWidth + gap
	p.Wall = left + boxWidth + padding
	y := max(p.card("heading", 0, 0, p.Wall, "Inside the sandbox"), p.card("heading", right-padding, 0, width-right, "Outside"))

	// The names step to the right, so that each rail passes to the left of those below.
	tops, bottoms := make([]int, len(networks)), make([]int, len(networks))
	for i, n := range networks {
		kind := "(closed network)"
		if n.Open {
			kind = "(OPEN network)"
		}
		x := rail(i) + 4
		tops[i], bottoms[i] = y+middle, y+middle
		y += p.card("network", x, y, p.Wall-x, "", name(n.Name)+" "+kind) - padding - 2
	}
	y += min(len(networks), 1) * 2 * padding
	for _, b := range boxes {
		for i, n := range networks {
			if slices.Contains(b.Networks, n.Name) {
				if bottoms[i] = y + middle; !slices.ContainsFunc(p.Dots, func(d dot) bool { return d.Y == bottoms[i] }) {
					p.path("link", "M%d %dH%d", rail(i), y+middle, left)
				}
				p.Dots = append(p.Dots, dot{rail(i), y + middle})
			}
		}
		bottom, wayTop := y+p.card("box", left, y, boxWidth, name(b.Name), name(b.Image)), y
		for _, w := range waysOf(o, b) {
			from, fork, at := left+boxWidth, p.Wall+(right-p.Wall)/2-1, wayTop+middle
			switch {
			case w.style == "closed":
			case w.inward:
				p.path(w.style, "M%d %dH%dV%dH%dm5 -4l-5 4l5 4", right, at, p.Wall+3, y+middle+lineHeight-4, from+2)
			default:
				p.path(w.style, "M%d %dH%dV%dH%dm-5 -4l5 4l-5 4", from, y+middle, fork, at, right-3)
			}
			wayTop += p.card(w.style, right, wayTop, width-right-2, w.title, w.details...) + padding/2
		}
		y = max(bottom, wayTop-padding/2) + padding + padding/2
	}
	for i, n := range networks {
		p.path(map[bool]string{true: "open", false: "rail"}[n.Open], "M%d %dH%dV%d", rail(i)+padding, tops[i], rail(i), bottoms[i])
	}
	p.Height = y
	return p
}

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
	// firstLine is the distance from a card's top to the middle of its first line, where paths meet it.
	firstLine = padding + lineHeight/2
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
		lines = append(lines, strings.TrimSpace(text[:end]))
		text = text[end:]
	}
	return append(lines, text)
}

// card adds a card with a title in bold, and returns its height. The texts must have been through clip.
func (p *picture) card(style string, x, y, width int, title string, details ...string) int {
	c := card{Style: style, X: x, Y: y, Width: width}
	for i, text := range append([]string{title}, details...) {
		if text == "" {
			continue
		}
		for _, line := range wrap(ascii(text), int(float64(width-2*padding)/charWidth)) {
			baseline := y + padding + 12 + len(c.Lines)*lineHeight
			c.Lines = append(c.Lines, label{X: x + padding, Y: baseline, Strong: i == 0, Text: line})
		}
	}
	c.Height = len(c.Lines)*lineHeight + 2*padding
	p.Cards = append(p.Cards, c)
	return c.Height
}

func (p *picture) path(style, format string, args ...any) {
	p.Paths = append(p.Paths, path{style, fmt.Sprintf(format, args...)})
}

// A rail is the vertical line of one network.
type rail struct {
	audit.Network
	x, top, bottom int
}

// A layout is a picture that is being drawn, from the top down.
type layout struct {
	picture
	rails []rail
	// The boxes' cards start at left, and the cards of their ways out at right.
	left, boxWidth, right int
	// y is the top of the next row.
	y int
}

// draw lays out a sandbox in a given width.
func draw(o *audit.Open, style string, width int) picture {
	networks := atMost(o.Networks, maxNetworks)
	gap := width / 16
	l := layout{picture: picture{Style: style, Width: width}}
	l.left = padding + len(networks)*railPitch + min(len(networks), 1)*4
	l.boxWidth = (width - l.left - gap) / 2
	l.right = l.left + l.boxWidth + gap
	l.Wall = l.left + l.boxWidth + padding

	inside := l.card("heading", 0, 0, l.Wall, "Inside the sandbox")
	outside := l.card("heading", l.right-padding, 0, width-l.right, "Outside")
	l.y = max(inside, outside)
	for _, n := range networks {
		l.addNetwork(n)
	}
	if len(networks) > 0 {
		l.y += 2 * padding
	}
	for _, b := range atMost(o.Boxes, maxBoxes) {
		l.joinRails(b)
		l.addBox(b, waysOf(o, b))
	}
	for _, r := range l.rails {
		style := "rail"
		if r.Open {
			style = "open"
		}
		l.path(style, "M%d %dH%dV%d", r.x+padding, r.top, r.x, r.bottom)
	}
	l.Height = l.y
	return l.picture
}

// addNetwork names a network and starts its rail. The names step to the right, so that each rail passes to the left of those below.
func (l *layout) addNetwork(n audit.Network) {
	kind := "(closed network)"
	if n.Open {
		kind = "(OPEN network)"
	}
	r := rail{Network: n, x: padding + 6 + len(l.rails)*railPitch, top: l.y + firstLine, bottom: l.y + firstLine}
	l.rails = append(l.rails, r)
	x := r.x + 4
	height := l.card("network", x, l.y, l.Wall-x, "", name(n.Name)+" "+kind)
	l.y += height - padding - 2
}

// joinRails puts a dot on the rail of each of a box's networks, with one line from the leftmost dot to the box.
func (l *layout) joinRails(b audit.Box) {
	y := l.y + firstLine
	linked := false
	for i, r := range l.rails {
		if !slices.Contains(b.Networks, r.Name) {
			continue
		}
		if !linked {
			l.path("link", "M%d %dH%d", r.x, y, l.left)
			linked = true
		}
		l.rails[i].bottom = y
		l.Dots = append(l.Dots, dot{r.x, y})
	}
}

// addBox draws a box's row: its card, and a card for each way, with an arrow unless the way is closed.
func (l *layout) addBox(b audit.Box, ways []way) {
	boxHeight := l.card("box", l.left, l.y, l.boxWidth, name(b.Name), name(b.Image))
	boxEdge := l.left + l.boxWidth
	fork := l.Wall + (l.right-l.Wall)/2 - 1
	wayTop := l.y
	for _, w := range ways {
		switch {
		case w.style == "closed":
		case w.inward:
			l.path(w.style, "M%d %dH%dV%dH%dm5 -4l-5 4l5 4", l.right, wayTop+firstLine, l.Wall+3, l.y+firstLine+lineHeight-4, boxEdge+2)
		default:
			l.path(w.style, "M%d %dH%dV%dH%dm-5 -4l5 4l-5 4", boxEdge, l.y+firstLine, fork, wayTop+firstLine, l.right-3)
		}
		height := l.card(w.style, l.right, wayTop, l.Width-l.right-2, w.title, w.details...)
		wayTop += height + padding/2
	}
	l.y = max(l.y+boxHeight, wayTop-padding/2) + padding + padding/2
}

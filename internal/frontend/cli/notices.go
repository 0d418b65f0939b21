package cli

import (
	"fmt"
	"os"

	"github.com/schollz/progressbar/v3"

	"paddock/backend"
	"paddock/internal/util/termsafe"
)

// A noticePrinter shows notices on standard error, with a bar for progress if
// that is a terminal.
type noticePrinter struct {
	last string
	bar  *progressbar.ProgressBar
}

func (p *noticePrinter) print(n backend.Notice) {
	if n.Text != p.last {
		p.finish()
		p.last = n.Text
		switch {
		case n.Kind == backend.Warning:
			say("warning: %s", n.Text)
		case n.Kind == backend.Progress && n.Total > 0 && isTerminal(os.Stderr):
			p.bar = progressbar.DefaultBytes(n.Total, termsafe.Line(n.Text))
		default:
			say("%s", n.Text)
		}
	}
	if p.bar != nil {
		p.bar.ChangeMax64(max(n.Total, 1))
		_ = p.bar.Set64(n.Done)
	}
}

func (p *noticePrinter) finish() {
	if p.bar != nil && !p.bar.IsFinished() {
		fmt.Fprintln(os.Stderr)
	}
	p.bar = nil
}

package report

import (
	"fmt"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"paddock/internal/audit"
	"paddock/internal/testing/tier"
)

func TestInABrowser(t *testing.T) {
	tier.Declare(t, tier.Lab)
	b := openTab(t)
	var pages sync.Map
	var leaks atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if page, ok := pages.Load(r.URL.Path); ok {
			_, _ = io.WriteString(w, page.(string))
		} else if r.URL.Path == "/leak" {
			leaks.Add(1)
		}
	}))
	defer server.Close()
	visit := func(page string) {
		path := fmt.Sprint("/", b.calls)
		pages.Store(path, page)
		leaks.Store(0)
		b.visit(server.URL + path)
	}
	// harm lists what the text of the page has brought about.
	harm := func() (seen []string) {
		const countActive = `document.querySelectorAll("script, img, a, iframe, link, form, object, [onerror], [style]").length`
		for what, did := range map[string]bool{
			"element": b.evaluate(countActive) != 0.0,
			"script":  b.evaluate("document.title") == "ran",
			"request": slices.ContainsFunc(b.requests[1:], func(url string) bool { return !strings.HasSuffix(url, "/favicon.ico") }),
			"leak":    leaks.Load() > 0,
		} {
			if did {
				seen = append(seen, what)
			}
		}
		slices.Sort(seen)
		return seen
	}

	// Escaping and the policy must each be enough. Without both, as the control, all of it happens.
	page := pageOf(t, read(t, logWithText(hostile), Options{}))
	unguarded := regexp.MustCompile(`<meta http-equiv[^>]*>`).ReplaceAllString(page, "")
	for _, page := range []string{page, unguarded} {
		visit(page)
		seen := harm()
		shown := b.evaluate("document.body.innerText").(string)
		if seen != nil || !strings.Contains(shown, `</script>\u202e\x1b[2J\x00\n`) {
			t.Errorf("hostile text is not shown as text, and made: %v", seen)
		}
	}
	visit(html.UnescapeString(page))
	if seen := harm(); !slices.Contains(seen, "element") || slices.Contains(seen, "script") || slices.Contains(seen, "leak") {
		t.Errorf("under the policy alone, markup made: %v", seen)
	}
	visit(html.UnescapeString(unguarded))
	if seen := harm(); len(seen) != 4 {
		t.Errorf("the control made only: %v", seen)
	}

	measure, err := os.ReadFile("testdata/measure.js")
	if err != nil {
		t.Fatal(err)
	}
	usual := pageOf(t, read(t, logOf("r", opened("a"), passed("a"), denied("a", "other.test"),
		opened("b", crowded), verified("b", "T0.H0.N0", audit.Inconclusive, audit.Inconclusive), end), Options{}))
	for what, page := range map[string]string{
		"hostile text":   page,
		"long words":     pageOf(t, read(t, logWithText(strings.Repeat("W", 5000)), Options{})),
		"1 and 12 boxes": usual,
	} {
		visit(page)
		for width, media := range map[int]string{1200: "screen", 720: "screen", 375: "screen", 673: "print"} {
			b.show(width, media, "light")
			if problems := b.evaluate(string(measure)); problems != "" {
				t.Errorf("%s, on a %s of %d:\n%s", what, media, width, problems)
			}
		}
	}

	visit(usual)
	for view, want := range map[[2]string]string{
		{"screen", "light"}: "rgb(255, 255, 255)",
		{"screen", "dark"}:  "rgb(20, 24, 29)",
		{"print", "dark"}:   "rgb(255, 255, 255)",
	} {
		b.show(1200, view[0], view[1])
		if got := b.evaluate("getComputedStyle(document.body).backgroundColor"); got != want {
			t.Errorf("%s has the background %s; does the policy allow the style?", view, got)
		}
	}
	b.evaluate(`document.styleSheets[0].insertRule(".picture text { font-size: 20px }")`)
	problems := b.evaluate(string(measure)).(string)
	if !strings.Contains(problems, "overflows") || !strings.Contains(problems, "overlaps") {
		t.Errorf("in the control, labels that are too large gave only %q", problems)
	}
}

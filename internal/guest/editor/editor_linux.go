package editor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/guest/pyjson"
)

// snippetLines is how many lines are shown on each side of an edit.
const snippetLines = 4

// parameters are all that the tool has. A command ignores those that it does not use.
var parameters = []string{"command", "path", "file_text", "insert_line", "insert_text", "new_str", "old_str", "view_range"}

// An Outcome is what the model is told.
type Outcome struct {
	Text   string
	Failed bool
}

// A Plan is a call that has been worked out, and has changed no file yet.
type Plan struct {
	// Outcome is that of Apply, unless a write fails.
	Outcome Outcome
	change  *change
}

// Apply makes the call's change, if it has one. If it declines, it has changed nothing.
func (p Plan) Apply() (outcome Outcome, ok bool) {
	if p.change == nil {
		return p.Outcome, true
	}
	ok, err := p.change.apply()
	if err != nil {
		return Outcome{Text: fmt.Sprintf("Ran into %s while trying to write to %s", pythonError(err), p.change.path), Failed: true}, true
	}
	return p.Outcome, ok
}

// Prepare works out a call with these parameters, or declines it.
func Prepare(params pyjson.Object) (plan Plan, ok bool) {
	if slices.ContainsFunc(params, func(m pyjson.Member) bool { return !slices.Contains(parameters, m.Name) }) {
		return plan, false
	}
	command, ok := parse(params)
	name, hasName := params.Get("path").(string)
	if !ok || !hasName {
		return plan, false
	}
	path, exists, ok := resolve(name)
	creates := params.Get("command") == "create"
	switch {
	case !ok:
		return plan, false
	case !exists && !creates:
		return failf("The path %s does not exist. Please provide a valid path.", path)
	case exists && creates:
		return failf("File already exists at: %s. Cannot overwrite files using command `create`.", path)
	}
	return command(path)
}

// parse returns the command that the parameters describe, if they all have the right types.
func parse(params pyjson.Object) (command func(path string) (Plan, bool), ok bool) {
	newText, hasNew := params.Get("new_str").(string)
	switch params.Get("command") {
	case "view":
		lines, ok := parseRange(params.Get("view_range"))
		return func(path string) (Plan, bool) { return view(path, lines) }, ok
	case "create":
		text, ok := params.Get("file_text").(string)
		return func(path string) (Plan, bool) { return create(path, text) }, ok
	case "str_replace":
		oldText, _ := params.Get("old_str").(string)
		ok := oldText != "" && (hasNew || params.Get("new_str") == nil)
		return func(path string) (Plan, bool) { return replace(path, expandTabs(oldText), expandTabs(newText)) }, ok
	case "insert":
		line, ok := params.Get("insert_line").(int)
		return func(path string) (Plan, bool) { return insert(path, line, expandTabs(newText)) }, ok && hasNew
	case "undo_edit":
		return undo, true
	}
	return nil, false
}

// A lineRange counts from 1, and includes its last line. A last line of -1 is the file's.
type lineRange struct{ first, last int }

func parseRange(value any) (lineRange, bool) {
	if value == nil {
		return lineRange{1, -1}, true
	}
	pair, _ := value.([]any)
	if len(pair) != 2 {
		return lineRange{}, false
	}
	first, hasFirst := pair[0].(int)
	last, hasLast := pair[1].(int)
	return lineRange{first, last}, hasFirst && hasLast
}

func failf(format string, args ...any) (Plan, bool) {
	return Plan{Outcome: Outcome{Text: fmt.Sprintf(format, args...), Failed: true}}, true
}

func view(path string, r lineRange) (Plan, bool) {
	text, ok := readText(path)
	if !ok {
		return Plan{}, false
	}
	lines := strings.Split(text, "\n")
	invalid := fmt.Sprintf("Invalid `view_range`: [%d, %d].", r.first, r.last)
	switch {
	case r.first < 1 || r.first > len(lines):
		return failf("%s Its first element `%d` should be within the range of lines of the file: [1, %d]", invalid, r.first, len(lines))
	case r.last == -1 || r.last > len(lines):
		r.last = len(lines)
	case r.last < r.first:
		return failf("%s Its second element `%d` should be larger or equal than its first `%d`", invalid, r.last, r.first)
	}
	return Plan{Outcome: Outcome{Text: numbered(strings.Join(lines[r.first-1:r.last], "\n"), path, r.first)}}, true
}

func create(path, text string) (Plan, bool) {
	return planEdit(&change{kind: creation, path: path, text: text}, wasAbsent, "File created successfully at: "+path)
}

// planEdit plans a change that can be undone. The value before is its entry in the history.
func planEdit(c *change, before any, message string) (Plan, bool) {
	var ok bool
	if c.history, ok = loadHistory(); !ok {
		return Plan{}, false
	}
	c.history.push(c.path, before)
	return Plan{Outcome: Outcome{Text: message}, change: c}, true
}

func replace(path, oldText, newText string) (Plan, bool) {
	text, ok := readText(path)
	if !ok {
		return Plan{}, false
	}
	text = expandTabs(text)
	before, after, found := strings.Cut(text, oldText)
	if !found {
		return failf("No replacement was performed, old_str `%s` did not appear verbatim in %s.", oldText, path)
	}
	if strings.Contains(after, oldText) {
		const format = "No replacement was performed. Multiple occurrences of old_str `%s` in lines [%s]. Please ensure it is unique"
		return failf(format, oldText, strings.Join(linesWith(text, oldText), ", "))
	}
	edited := before + newText + after
	lines := strings.Split(edited, "\n")
	line := strings.Count(before, "\n")
	start := max(0, line-snippetLines)
	end := min(len(lines), line+strings.Count(newText, "\n")+snippetLines+1)
	message := "The file " + path + " has been edited. " +
		numbered(strings.Join(lines[start:end], "\n"), "a snippet of "+path, start+1) +
		"Review the changes and make sure they are as expected. Edit the file again if necessary."
	return planEdit(&change{kind: rewrite, path: path, text: edited}, text, message)
}

// linesWith returns the numbers of the lines that contain part.
func linesWith(text, part string) (numbers []string) {
	for i, line := range strings.Split(text, "\n") {
		if strings.Contains(line, part) {
			numbers = append(numbers, strconv.Itoa(i+1))
		}
	}
	return numbers
}

func insert(path string, line int, newText string) (Plan, bool) {
	text, ok := readText(path)
	if !ok {
		return Plan{}, false
	}
	text = expandTabs(text)
	lines := strings.Split(text, "\n")
	if line < 0 || line > len(lines) {
		return failf("Invalid `insert_line` parameter: %d. It should be within the range of lines of the file: [0, %d]", line, len(lines))
	}
	lines = slices.Insert(lines, line, newText)
	start := max(0, line-snippetLines)
	end := min(len(lines), line+1+snippetLines)
	message := "The file " + path + " has been edited. " +
		numbered(strings.Join(lines[start:end], "\n"), "a snippet of the edited file", start+1) +
		"Review the changes and make sure they are as expected (correct indentation, no duplicate lines, etc). " +
		"Edit the file again if necessary."
	return planEdit(&change{kind: rewrite, path: path, text: strings.Join(lines, "\n")}, text, message)
}

func undo(path string) (Plan, bool) {
	history, ok := loadHistory()
	if !ok {
		return Plan{}, false
	}
	before := history.pop(path)
	if before == nil {
		return failf("No edit history found for %s. The text editor only retains the last %d edits per file.", path, maxEntries)
	}
	text, existed := before.(string)
	if !existed {
		c := &change{kind: removal, path: path, history: history}
		return Plan{Outcome: Outcome{Text: "File deleted at: " + path}, change: c}, true
	}
	c := &change{kind: restoration, path: path, text: text, history: history}
	return Plan{Outcome: Outcome{Text: "Last edit to " + path + " undone successfully. " + numbered(text, path, 1)}, change: c}, true
}

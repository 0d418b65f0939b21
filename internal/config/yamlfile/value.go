package yamlfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"paddock/spec"
)

// A Value is one part of a decoded file. Reading it as the wrong type records a problem in
// Origin.Refused, and returns that type's zero value. A missing value reads as zero too.
type Value struct {
	Origin *spec.Origin
	Key    string
	Data   any
}

// maxProblems bounds the reasons that are given for refusing one file.
const maxProblems = 1000

// AddProblem appends a reason to refuse a file, unless the list has it or is full.
func AddProblem(problems []spec.Problem, p spec.Problem) []spec.Problem {
	switch {
	case len(problems) == maxProblems:
		return append(problems, spec.Problem{Message: fmt.Sprintf("only the first %d problems are listed", maxProblems)})
	case len(problems) > maxProblems || slices.Contains(problems, p):
		return problems
	}
	return append(problems, p)
}

// Refuse records why the value cannot be used.
func (v Value) Refuse(format string, args ...any) {
	v.Origin.Refused = AddProblem(v.Origin.Refused, v.Origin.Problem(v.Key, format, args...))
}

// RefuseItem records why one item of a list cannot be used, at that item's line.
func (v Value) RefuseItem(index int, format string, args ...any) {
	p := v.Origin.Item(v.Key, index, format, args...)
	if numbered := itemKey(v.Key, index); v.Origin.Lines[numbered] > 0 {
		p.Key = numbered
	}
	v.Origin.Refused = AddProblem(v.Origin.Refused, p)
}

// Note records something harmless that the user should know.
func (v Value) Note(format string, args ...any) {
	v.Origin.Notes = append(v.Origin.Notes, v.Origin.Problem(v.Key, format, args...))
}

// Stated reports whether the value is present, and neither empty nor false.
func (v Value) Stated() bool {
	switch data := v.Data.(type) {
	case map[string]any:
		return len(data) > 0
	case []any:
		return len(data) > 0
	}
	return v.Data != nil && v.Data != "" && v.Data != false
}

// Text reads any scalar as text.
func (v Value) Text() string {
	switch data := v.Data.(type) {
	case nil:
		return ""
	case float64:
		return strconv.FormatFloat(data, 'f', -1, 64)
	case string, int, uint64, bool:
		return fmt.Sprint(data)
	}
	v.Refuse("this must be text; put it in quotes")
	return ""
}

// OneOf reads text that is either missing or one of the choices.
func (v Value) OneOf(choices ...string) string {
	if v.Data == nil || slices.Contains(choices, fmt.Sprint(v.Data)) {
		return v.Text()
	}
	v.Refuse("%q is not one of %s", fmt.Sprint(v.Data), strings.Join(choices, ", "))
	return ""
}

// Bool reads true or false. Empty text is false.
func (v Value) Bool() bool {
	text := strings.ToLower(v.Text())
	if text != "true" && text != "false" && text != "" {
		v.Refuse("this must be true or false")
	}
	return text == "true"
}

// BoolOr reads true or false, in the spellings of YAML 1.1 too. A missing value gives the fallback.
func (v Value) BoolOr(fallback bool) bool {
	if v.Data == nil {
		return fallback
	}
	switch strings.ToLower(fmt.Sprint(v.Data)) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	v.Refuse("this must be true or false")
	return fallback
}

// Number reads a whole number from 0 to limit.
func (v Value) Number(limit int) int {
	n, err := strconv.Atoi(v.Text())
	if v.Data != nil && (err != nil || n < 0 || n > limit) {
		v.Refuse("this must be a whole number from 0 to %d", limit)
		return 0
	}
	return n
}

// Port reads a port's number. It refuses a missing value.
func (v Value) Port() uint16 {
	n, err := strconv.ParseUint(v.Text(), 10, 16)
	if err != nil || n == 0 {
		v.Refuse("this must be a port's number, from 1 to 65535")
		return 0
	}
	return uint16(n)
}

// Size reads a positive number of bytes in Docker's notation, such as 512m. It refuses a missing value.
func (v Value) Size() int64 {
	text := fmt.Sprint(v.Data)
	size, err := units.RAMInBytes(text)
	if err != nil || size <= 0 {
		v.Refuse("%q is not a size; write one such as 512m or 10g", text)
		return 0
	}
	return size
}

// List returns the items of a list, which share its key.
func (v Value) List() (items []Value) {
	list, ok := v.Data.([]any)
	if !ok && v.Data != nil {
		v.Refuse("this must be a list, such as [a, b]")
	}
	for _, item := range list {
		items = append(items, Value{Origin: v.Origin, Key: v.Key, Data: item})
	}
	return items
}

// NumberedList is List for a file that ParseNumbered read: each item has a key of its own.
func (v Value) NumberedList() []Value {
	items := v.List()
	for i := range items {
		items[i].Key = itemKey(v.Key, i)
	}
	return items
}

// Texts reads a list of text. It returns nil for an empty list.
func (v Value) Texts() (texts []string) {
	for _, item := range v.List() {
		texts = append(texts, item.Text())
	}
	return texts
}

package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"paddock/internal/util/termsafe"
)

// unchained is how a record starts before it has a place in a log.
const unchained = `{"v":0,"seq":0,"prev":"",`

// chainSize is the most bytes that the chain's fields and the newline add to an encoded record.
const chainSize = len(unchained) + 20 + 2*sha256.Size + 1

func hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// encode returns what follows the chain's fields in r's line. It shortens the
// longest texts and lists until the line is at most size bytes, or they are stubs.
func encode(r Record, size int) ([]byte, error) {
	r.Version = 0
	r.Sequence = 0
	r.Previous = ""
	r.Altered = nil
	body, err := marshal(&r)
	// This escape is what package json makes of a byte that is not UTF-8.
	fits := len(body)+chainSize <= size && !bytes.Contains(body, []byte(`\ufffd`))
	for keep := size; err == nil && !fits; keep /= 2 {
		c := clipper{text: max(keep, 32), items: max(keep/16, 2)}
		short := c.copy(reflect.ValueOf(r), "").Interface().(Record)
		short.Altered = c.altered
		body, err = marshal(&short)
		fits = len(body)+chainSize <= size || keep <= 32
	}
	return body, err
}

func marshal(r *Record) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // so that grep finds "a && b"
	if err := encoder.Encode(r); err != nil {
		return nil, err
	}
	return termsafe.JSON(out.Bytes()[len(unchained) : out.Len()-1]), nil
}

// A clipper copies values. It keeps at most text bytes of each string and items of each list, and lists what it altered.
type clipper struct {
	text, items int
	altered     []Alteration
}

// copy returns a clipped copy of v, whose path in the record is field.
func (c *clipper) copy(v reflect.Value, field string) reflect.Value {
	out := reflect.New(v.Type()).Elem()
	out.Set(v)
	below := func(name string) string { return strings.TrimPrefix(field+"."+name, ".") }
	switch kind := v.Kind(); {
	case v.IsZero():
	case kind == reflect.String:
		out.SetString(c.clip(v.String(), field))
	case kind == reflect.Pointer:
		out.Set(c.copy(v.Elem(), field).Addr())
	case kind == reflect.Struct:
		for f, value := range v.Fields() {
			if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); f.IsExported() && name != "-" {
				out.FieldByIndex(f.Index).Set(c.copy(value, below(name)))
			}
		}
	case kind == reflect.Slice:
		count := c.count(v, field)
		out.Set(reflect.MakeSlice(v.Type(), count, count))
		for i := range count {
			out.Index(i).Set(c.copy(v.Index(i), below(strconv.Itoa(i))))
		}
	case kind == reflect.Map:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		out.Set(reflect.MakeMap(v.Type()))
		for _, key := range keys[:c.count(v, field)] {
			short := c.copy(key, field)
			out.SetMapIndex(short, c.copy(v.MapIndex(key), below(short.String())))
		}
	}
	return out
}

// count returns how many items of a list or map to keep.
func (c *clipper) count(list reflect.Value, field string) int {
	if list.Len() <= c.items {
		return list.Len()
	}
	cut := Alteration{Field: field, Length: list.Len()}
	if texts, ok := list.Interface().([]string); ok {
		cut.SHA256 = hash([]byte(strings.Join(texts, "\x00") + "\x00"))
	}
	c.altered = append(c.altered, cut)
	return c.items
}

func (c *clipper) clip(text, field string) string {
	change := Alteration{Field: field}
	// A smaller cut would save less than the hash in its Alteration takes.
	if len(text) > c.text+2*sha256.Size {
		change.Length = len(text)
		change.SHA256 = hash([]byte(text))
		end := c.text
		for end > c.text-utf8.UTFMax && !utf8.RuneStart(text[end]) {
			end--
		}
		text = text[:end]
	}
	if !utf8.ValidString(text) {
		change.Escaped = true
		text = escape(text)
	}
	if change.Escaped || change.Length > 0 {
		c.altered = append(c.altered, change)
	}
	return text
}

// escape writes each backslash, and each byte that is not UTF-8, as \xNN.
func escape(text string) string {
	var out []byte
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == '\\' || r == utf8.RuneError && size == 1 {
			out = fmt.Appendf(out, `\x%02x`, text[0])
		} else {
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return string(out)
}

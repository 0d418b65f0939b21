package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// schema describes a value in Proxmox's dialect of JSON Schema.
type schema struct {
	Type, Pattern, Requires, Alias, KeyAlias string
	Optional                                 looseNumber
	DefaultKey                               looseNumber `json:"default_key"`
	Minimum, Maximum, MinLength, MaxLength   *looseNumber
	AdditionalProperties                     *looseNumber
	Enum                                     []string
	Format                                   format
	Properties                               map[string]*schema
	Items                                    *schema
}

// looseNumber is a number that the schema may write as a string.
type looseNumber float64

func (l *looseNumber) UnmarshalJSON(text []byte) error {
	n, err := strconv.ParseFloat(strings.Trim(string(text), `"`), 64)
	*l = looseNumber(n)
	return err
}

type definition struct{ Parameters, Returns *schema }

var (
	endpoints     map[string]map[string]*definition
	trailingIndex = regexp.MustCompile(`\d+$`)
)

func loadSchema(path string) {
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		log.Print("there is no schema, so nothing is validated")
		return
	}
	var file struct {
		Endpoints map[string]map[string]*definition
	}
	mustSucceed(err)
	mustSucceed(json.Unmarshal(text, &file))
	endpoints = file.Endpoints
}

func (s *schema) property(name string) *schema {
	if p := s.Properties[name]; p != nil {
		return p
	}
	return s.Properties[trailingIndex.ReplaceAllString(name, "[n]")]
}

func (d *definition) checkRequest(r *request) error {
	if d == nil {
		return nil
	}
	given := object{}
	for name, value := range r.values {
		given[name] = value
	}
	for name, list := range r.lists {
		given[name] = list
	}
	problems := d.Parameters.checkFields(given, true, (*schema).checkParameter)
	if len(problems) == 0 {
		return nil
	}
	recordViolation(r, problems)
	return badParameters(problems)
}

func (d *definition) checkReply(r *request, reply any) error {
	if d == nil || reply == nil && d.Returns.Type == "string" {
		return nil
	}
	if problem := d.Returns.checkResult(reply); problem != "" {
		return errors.New(recordViolation(r, "the stand-in's own reply: "+problem))
	}
	return nil
}

// checkFields returns what is wrong with each field. A closed object has no fields but the schema's.
func (s *schema) checkFields(fields object, closed bool, check func(*schema, any) string) map[string]string {
	problems := map[string]string{}
	for name, p := range s.Properties {
		if fields[name] == nil && p.Optional == 0 && p.Alias == "" && !strings.HasSuffix(name, "[n]") {
			problems[name] = "property is missing and it is not optional"
		}
	}
	for name, value := range fields {
		p := s.property(name)
		if p == nil {
			if closed {
				problems[name] = "property is not defined in schema and the schema does not allow additional properties"
			}
		} else if p.Requires != "" && fields[p.Requires] == nil {
			problems[name] = fmt.Sprintf("missing property - '%s' requires this property", p.Requires)
		} else if problem := check(p, value); problem != "" {
			problems[name] = problem
		}
	}
	return problems
}

func (s *schema) checkParameter(value any) string {
	list, isList := value.([]string)
	if s.Type != "array" {
		if isList {
			return fmt.Sprintf("type check ('%s') failed - got ARRAY", s.Type)
		}
		return s.checkText(value.(string))
	}
	if !isList {
		list = []string{value.(string)}
	}
	for _, item := range list {
		if problem := s.Items.checkText(item); problem != "" {
			return problem
		}
	}
	return ""
}

func (s *schema) checkText(text string) string {
	if s == nil {
		return ""
	}
	n, notNumber := strconv.ParseFloat(text, 64)
	_, notInteger := strconv.Atoi(text)
	length := looseNumber(utf8.RuneCountInString(text))
	switch {
	case s.Type == "boolean" && text != "0" && text != "1",
		s.Type == "integer" && notInteger != nil,
		s.Type == "number" && notNumber != nil:
		return fmt.Sprintf("type check ('%s') failed - got '%s'", s.Type, text)
	case s.Enum != nil && !slices.Contains(s.Enum, text):
		return fmt.Sprintf("value '%s' does not have a value in the enumeration '%s'", text, strings.Join(s.Enum, ", "))
	case s.Minimum != nil && looseNumber(n) < *s.Minimum:
		return fmt.Sprintf("value must have a minimum value of %.0f", *s.Minimum)
	case s.Maximum != nil && looseNumber(n) > *s.Maximum:
		return fmt.Sprintf("value must have a maximum value of %.0f", *s.Maximum)
	case s.MinLength != nil && length < *s.MinLength:
		return fmt.Sprintf("value must be at least %.0f characters long", *s.MinLength)
	case s.MaxLength != nil && length > *s.MaxLength:
		return fmt.Sprintf("value may only be %.0f characters long", *s.MaxLength)
	case s.Pattern != "" && !matches(s.Pattern, text):
		return "value does not match the regex pattern"
	}
	return s.Format.check(text)
}

func (s *schema) checkResult(result any) string {
	if s == nil || s.Type == "" || s.Type == "any" || result == nil && (s.Type == "null" || s.Optional != 0) {
		return ""
	}
	value := reflect.ValueOf(result)
	fields, isObject := result.(object)
	switch {
	case s.Type == "object" && isObject:
		closed := s.AdditionalProperties != nil && *s.AdditionalProperties == 0
		if problems := s.checkFields(fields, closed, (*schema).checkResult); len(problems) > 0 {
			return fmt.Sprint(problems)
		}
		return ""
	case s.Type == "array" && value.Kind() == reflect.Slice && !value.IsNil():
		for _, item := range value.Seq2() {
			if problem := s.Items.checkResult(item.Interface()); problem != "" {
				return problem
			}
		}
		return ""
	case s.Type == "string" && value.Kind() == reflect.String:
		return s.checkText(value.String())
	// Proxmox gives some numbers as strings.
	case slices.Contains([]string{"integer", "number", "boolean"}, s.Type):
		return s.checkText(fmt.Sprint(result))
	}
	return fmt.Sprintf("%T is no %s", result, s.Type)
}

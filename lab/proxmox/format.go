package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"sync"
)

// format is the name of a kind of string, or the keys of a string such as "virtio,bridge=vmbr0".
type format struct {
	name string
	keys map[string]*schema
}

func (f *format) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, &f.name)
	}
	return json.Unmarshal(text, &f.keys)
}

const (
	dnsLabel = `[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?`
	sdnID    = `[a-zA-Z][a-zA-Z0-9]{0,6}[a-zA-Z0-9]`
)

// The schema only names these formats.
var formats = map[string]string{
	"dns-name":        `(` + dnsLabel + `\.)*` + dnsLabel,
	"mac-addr":        `(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}`,
	"pve-bridge-id":   `[-_.\w]+`,
	"pve-configid":    `(?i)[a-z][a-z0-9_-]+`,
	"pve-iface":       `(?i)[a-z][a-z0-9_]{1,20}([:.]\d+)?`,
	"pve-poolid":      `[\w.-]+(/[\w.-]+){0,2}`,
	"pve-sdn-vnet-id": sdnID,
	"pve-sdn-zone-id": sdnID,
	"pve-storage-id":  `(?i)[a-z][a-z0-9_.-]*[a-z0-9]`,
	"pve-tag":         `\w[\w+.-]*`,
	"pve-vmid":        `[1-9]\d{2,8}`,
}

func (f format) check(text string) string {
	if f.keys != nil {
		return f.checkKeys(text)
	}
	name, isList := strings.CutSuffix(f.name, "-list")
	items := []string{text}
	if isList {
		items = splitList(text)
	}
	for _, item := range items {
		_, notAddress := netip.ParseAddr(item)
		if formats[name] != "" && !matches(formats[name], item) || name == "ip" && notAddress != nil {
			return fmt.Sprintf("invalid format - '%s' is not a valid %s", item, name)
		}
	}
	return ""
}

func (f format) checkKeys(text string) string {
	fields := object{}
	for part := range strings.SplitSeq(text, ",") {
		if part == "" {
			continue
		}
		key, value, named := strings.Cut(part, "=")
		if !named {
			key, value = f.defaultKey(), part
		}
		if p := f.keys[key]; p != nil && p.Alias != "" {
			if p.KeyAlias != "" {
				fields[p.KeyAlias] = key
			}
			key = p.Alias
		}
		if fields[key] != nil {
			return "invalid format - duplicate key in comma-separated list property: " + key
		}
		if value == "" {
			return "invalid format - missing key in comma-separated list property"
		}
		fields[key] = value
	}
	if problems := (&schema{Properties: f.keys}).checkFields(fields, true, (*schema).checkParameter); len(problems) > 0 {
		return fmt.Sprint("invalid format - format error ", problems)
	}
	return ""
}

func (f format) defaultKey() string {
	for key, p := range f.keys {
		if p.DefaultKey != 0 {
			return key
		}
	}
	return ""
}

var (
	fromPerl = strings.NewReplacer("(?^:", "(?:", "(?^i:", "(?i:", "(?>", "(?:", "{,", "{0,")
	compiled sync.Map
)

// matches reports whether all of the text fits a Perl pattern. One that Go cannot compile fits anything.
func matches(pattern, text string) bool {
	known, ok := compiled.Load(pattern)
	if !ok {
		known, _ = regexp.Compile("^(?:" + fromPerl.Replace(pattern) + ")$")
		compiled.Store(pattern, known)
	}
	expression := known.(*regexp.Regexp)
	return expression == nil || expression.MatchString(text)
}

// properties reads a string such as "local:iso/a.iso,media=cdrom". The value without a key is under "".
func properties(text string) map[string]string {
	fields := map[string]string{}
	for part := range strings.SplitSeq(text, ",") {
		if key, value, named := strings.Cut(part, "="); named {
			fields[key] = value
		} else if part != "" {
			fields[""] = part
		}
	}
	return fields
}

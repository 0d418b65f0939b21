// Package policy reads and applies the operator's rules, which no eval can
// loosen. docs/policy.md gives the format.
package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"paddock/internal/config/yamlfile"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// systemFile is the machine's policy. It applies whenever it exists, and nothing turns it off.
const systemFile = "/etc/paddock/policy.yaml"

// A Policy holds the rules of one policy file.
type Policy struct {
	// File is the absolute path, and Digest the SHA-256 of the content.
	File, Digest string

	minimum profile.Profile
	// hasCeiling tells an empty ceiling, which allows nothing, from a missing one.
	hasCeiling   bool
	ceiling      allowlist.List
	ceilingIndex allowlist.Index
	forbid       []string // The IDs of finding rules.
	verify       bool
	waivers      []*waiver
}

// Load reads the machine's policy, those in this process's $PADDOCK_POLICY, and
// the named ones. An error is a *spec.Error.
func Load(more ...string) ([]*Policy, error) {
	return load(systemFile, slices.Concat(filepath.SplitList(os.Getenv("PADDOCK_POLICY")), more))
}

func load(system string, named []string) (policies []*Policy, err error) {
	if mayExist(system) {
		named = append([]string{system}, named...)
	}
	for _, name := range named {
		p, err := read(name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(policies, func(earlier *Policy) bool { return earlier.File == p.File }) {
			policies = append(policies, p)
		}
	}
	return policies, nil
}

// mayExist is false only for a file that is certainly absent. A dangling symbolic link, or a directory
// that cannot be searched, counts as a policy that cannot be read, so that nothing starts.
func mayExist(file string) bool {
	if _, err := os.Lstat(file); !errors.Is(err, fs.ErrNotExist) {
		return true
	}
	dir := filepath.Dir(file)
	if _, err := os.Lstat(dir); err != nil {
		return false
	}
	_, err := os.Stat(dir)
	return err != nil // The directory is a dangling link.
}

func read(name string) (*Policy, error) {
	origin := spec.Origin{File: name}
	unreadable := func(why any) error {
		return origin.Refuse(spec.Problem{Message: fmt.Sprint("the policy cannot be read, so nothing starts: ", why)})
	}
	if name == "" {
		return nil, unreadable("a name in PADDOCK_POLICY or --policy is empty; remove it")
	}
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, unreadable("it must be a regular file; check the path")
	}
	content, err := yamlfile.ReadFile(name)
	if err != nil {
		return nil, unreadable(err)
	}
	absolute, err := filepath.Abs(name)
	if err != nil {
		return nil, unreadable(err)
	}
	documents, err := yamlfile.ParseNumbered(content, &origin, yamlfile.KeepAsText)
	if err != nil {
		return nil, err
	}
	document, err := yamlfile.OnlyDocument(documents, &origin, "a policy")
	if err != nil {
		return nil, err
	}
	var model any
	if err := document.Decode(&model); err != nil {
		return nil, unreadable(err)
	}
	p := &Policy{File: absolute, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(content))}
	p.translate(yamlfile.Value{Origin: &origin, Data: model}.Object())
	return p, origin.Refuse(origin.Refused...)
}

func (p *Policy) translate(top yamlfile.Object) {
	if version := top.Get("version"); version.Data == nil {
		version.Refuse(`a policy states its format; start it with "version: 1"`)
	} else if version.Data != "1" {
		version.Refuse("this Paddock reads only version 1; write that, or use a newer Paddock")
		return
	}
	// An empty key is a rule that somebody meant to write.
	for _, name := range []string{"minimum", "forbid", "verify"} {
		if v := top.Get(name); top.Has(name) && (v.Data == nil || v.Data == "") {
			v.Refuse("this is empty; give it a value, or remove the key")
		}
	}
	var err error
	if p.minimum, err = profile.ParseRequired(top.Get("minimum").Text()); err != nil {
		top.Get("minimum").Refuse("%v", err)
	}
	p.hasCeiling = top.Has("ceiling")
	p.verify = top.Get("verify").BoolOr(false)
	for _, item := range top.Get("ceiling").NumberedList() {
		r, err := allowlist.Parse(item.Text())
		if err != nil {
			item.Refuse("%v", err)
		}
		p.ceiling = append(p.ceiling, r)
	}
	p.ceilingIndex = allowlist.NewIndex(p.ceiling)
	for _, item := range top.Get("forbid").NumberedList() {
		p.forbid = append(p.forbid, item.Text())
		if !finding.ByID(item.Text()).Feature {
			item.Refuse("%q is not a feature; the features are %s", item.Text(), featureNames())
		}
	}
	for _, item := range top.Get("waivers").NumberedList() {
		p.readWaiver(item.Object())
	}
	top.RefuseUnknown()
}

// featureNames lists the IDs of the rules that a policy can forbid, for a message.
func featureNames() string {
	var ids []string
	for _, r := range finding.Rules {
		if r.Feature {
			ids = append(ids, r.ID)
		}
	}
	return strings.Join(ids, ", ")
}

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

	"go.yaml.in/yaml/v3"

	"paddock/internal/config/yamlfile"
	"paddock/internal/gateway/allowlist"
	"paddock/internal/isolation/finding"
	"paddock/internal/isolation/profile"
	"paddock/spec"
)

// systemFile holds wherever it exists. Nothing turns it off.
const systemFile = "/etc/paddock/policy.yaml"

// A Policy is one file.
type Policy struct {
	File, Digest string

	minimum profile.Profile
	capped  bool
	ceiling allowlist.List
	index   allowlist.Index // of ceiling
	forbid  []string
	verify  bool
	waivers []*waiver
}

// Load reads the machine's policy, those in this process's $PADDOCK_POLICY, and
// the named ones. An error is a *spec.Error.
func Load(more ...string) ([]*Policy, error) {
	return load(systemFile, slices.Concat(filepath.SplitList(os.Getenv("PADDOCK_POLICY")), more))
}

func load(system string, named []string) (policies []*Policy, err error) {
	// A link to nothing, or a folder that cannot be searched, is a policy that cannot be read.
	_, err = os.Lstat(system)
	_, linkErr := os.Lstat(filepath.Dir(system))
	if _, dirErr := os.Stat(filepath.Dir(system)); !errors.Is(err, fs.ErrNotExist) || linkErr == nil && dirErr != nil {
		named = append([]string{system}, named...)
	}
	for _, name := range named {
		p, err := read(name)
		if err != nil {
			return nil, err
		} else if !slices.ContainsFunc(policies, func(q *Policy) bool { return q.File == p.File }) {
			policies = append(policies, p)
		}
	}
	return policies, nil
}

func read(name string) (*Policy, error) {
	origin := spec.Origin{File: name}
	unreadable := func(why any) error {
		return origin.Refuse(spec.Problem{Message: fmt.Sprint("the policy cannot be read, so nothing starts: ", why)})
	}
	if name == "" {
		return nil, unreadable("a name in PADDOCK_POLICY or --policy is empty; remove it")
	} else if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, unreadable("it must be a regular file; check the path")
	}
	content, err := yamlfile.ReadFile(name)
	if err == nil {
		name, err = filepath.Abs(name)
	}
	if err != nil {
		return nil, unreadable(err)
	}
	documents, err := yamlfile.ParseNumbered(content, &origin, func(_ string, n *yaml.Node) {
		if n.Tag != "!!null" {
			n.Tag = "!!str" // so that a date or a number stays as it is written
		}
	})
	if err != nil {
		return nil, err
	}
	var model any
	for _, document := range documents {
		var next any
		if err := document.Decode(&next); err != nil {
			return nil, unreadable(err)
		} else if next != nil && model != nil {
			return nil, origin.Refuse(spec.Problem{Line: document.Line, Message: "a policy has one document; remove the ---"})
		} else if next != nil {
			model = next
		}
	}
	p := &Policy{File: name, Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(content))}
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
	p.capped, p.verify = top.Has("ceiling"), top.Get("verify").Switch(false)
	for _, item := range top.Get("ceiling").Items() {
		r, err := allowlist.Parse(item.Text())
		if p.ceiling = append(p.ceiling, r); err != nil {
			item.Refuse("%v", err)
		}
	}
	p.index = allowlist.NewIndex(p.ceiling)
	for _, item := range top.Get("forbid").Items() {
		if p.forbid = append(p.forbid, item.Text()); !finding.Named(item.Text()).Feature {
			item.Refuse("%q is not a feature; the features are %s", item.Text(), features())
		}
	}
	for _, item := range top.Get("waivers").Items() {
		p.readWaiver(item.Object())
	}
	top.Close()
}

func features() string {
	var ids []string
	for _, r := range finding.Rules {
		if r.Feature {
			ids = append(ids, r.ID)
		}
	}
	return strings.Join(ids, ", ")
}

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"paddock/spec"
)

// A userMode says how a box comes to run as its user. A pod takes only numbers,
// and Kubernetes starts every further process as the same user.
type userMode int

const (
	// asItIs leaves it to the image, or to the box's own securityContext.
	asItIs userMode = iota
	// byGuest starts the container as root. The guest becomes the user, and can become others.
	byGuest
	byNumber
	// bySurvey finds the numbers first, in a pod of the box's image.
	bySurvey
)

func (p *plan) userMode(b *spec.Box) userMode {
	keeps := func(name string) bool {
		return slices.Contains(b.Security.CapAdd, name) || !slices.Contains(b.Security.CapDrop, name) && !slices.Contains(b.Security.CapDrop, "ALL")
	}
	switch _, numeric := numbers(b.User, b.Groups); {
	case b.User == "" && b.Groups == nil, p.spec.Cluster.Pods[b.Name].Container["securityContext"] != nil:
		return asItIs
	case b.User != "" && launched(b) && keeps("SETUID") && keeps("SETGID"):
		return byGuest
	case numeric:
		return byNumber
	}
	return bySurvey
}

// An identity is a user in numbers. What is nil is left to the image.
type identity struct {
	uid, gid *int64
	groups   []int64
}

func numbers(user string, groups []string) (who identity, ok bool) {
	ok = true
	parse := func(text string) *int64 {
		switch text {
		case "":
			return nil
		case "root":
			text = "0"
		}
		n, err := strconv.ParseUint(text, 10, 31)
		ok = ok && err == nil
		return new(int64(n))
	}
	name, group, _ := strings.Cut(user, ":")
	who.uid, who.gid = parse(name), parse(group)
	for _, g := range groups {
		if n := parse(g); n != nil {
			who.groups = append(who.groups, *n)
		}
	}
	return who, ok && (who.uid != nil || who.gid == nil)
}

func (s *sandbox) findIdentities(ctx context.Context) (found map[string]identity, err error) {
	found = map[string]identity{}
	for i := range s.spec.Boxes {
		b := &s.spec.Boxes[i]
		if found[b.Name], _ = numbers(b.User, b.Groups); s.userMode(b) != bySurvey {
			continue
		}
		found[b.Name], err = s.run.identities.Get(ctx, fmt.Sprintln(s.images[b.Name], b.User, b.Groups), func() (identity, error) { return s.survey(ctx, b) })
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// survey reads a user's numbers from the image. Nothing of the image's runs.
func (s *sandbox) survey(ctx context.Context, of *spec.Box) (who identity, err error) {
	idle := spec.Box{Name: of.Name, Build: of.Build, Pull: of.Pull, Platform: of.Platform, Idle: true, Security: spec.Security{Runtime: of.Security.Runtime}}
	scratch := s.scratch("survey")
	defer func() { err = scratch.abandon(ctx, err) }()
	b := scratch.boxPod(&idle, who)
	for _, step := range []func() error{
		func() error { return scratch.assemble(ctx, nil, []*blueprint{b}) },
		func() error { return scratch.equip(ctx, b.pod) },
		func() error { return b.pod.release(ctx, nil) },
		func() error { return scratch.awaitContainer(ctx, b.pod, b.container) },
	} {
		if err := step(); err != nil {
			return who, err
		}
	}
	user := of.User
	if user == "" {
		user = "0" // only the groups are wanted
	}
	d, err := b.describe(ctx, user, of.Groups)
	if _, unknown := errors.AsType[*programError](err); unknown {
		return who, s.refuse(of.Key("user"), "%v; name one that the image has, or give a number", err)
	}
	ids := strings.Split(d.user, ",")
	if who, _ = numbers(ids[0], ids[1:]); of.User == "" {
		who.uid, who.gid, who.groups = nil, nil, slices.DeleteFunc(who.groups, func(g int64) bool { return g == 0 })
	}
	return who, err
}

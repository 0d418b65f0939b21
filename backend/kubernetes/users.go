package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"paddock/spec"
)

// A userMode says how a box comes to run as its user. A pod takes only numeric IDs,
// and Kubernetes starts every further process as the same user.
type userMode int

const (
	// userUnchanged leaves the user to the image, or to the box's own securityContext.
	userUnchanged userMode = iota
	// userByGuest starts the container as root. The guest becomes the user, and can become others.
	userByGuest
	// userByID gives the pod the numeric IDs that the spec states.
	userByID
	// userByLookup finds the numeric IDs first, in a pod of the box's image.
	userByLookup
)

func (p *plan) userMode(b *spec.Box) userMode {
	_, numeric := parseIdentity(b.User, b.Groups)
	switch {
	case b.User == "" && b.Groups == nil, p.spec.Cluster.Pods[b.Name].Container["securityContext"] != nil:
		return userUnchanged
	case b.User != "" && guestCanLaunch(b) && keepsCapability(b, "SETUID") && keepsCapability(b, "SETGID"):
		return userByGuest
	case numeric:
		return userByID
	}
	return userByLookup
}

// keepsCapability reports whether a box has a capability that containers get by default.
func keepsCapability(b *spec.Box, name string) bool {
	dropped := slices.Contains(b.Security.CapDrop, name) || slices.Contains(b.Security.CapDrop, "ALL")
	return !dropped || slices.Contains(b.Security.CapAdd, name)
}

// An identity is a user as numeric IDs. What is nil is left to the image.
type identity struct {
	uid, gid *int64
	groups   []int64
}

// parseIdentity reads "uid[:gid]" and further groups. It reports whether a pod can take them without a lookup.
func parseIdentity(user string, groups []string) (who identity, numeric bool) {
	numeric = true
	parse := func(text string) *int64 {
		switch text {
		case "":
			return nil
		case "root":
			text = "0"
		}
		n, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			numeric = false
		}
		return new(int64(n))
	}
	name, group, _ := strings.Cut(user, ":")
	who.uid = parse(name)
	who.gid = parse(group)
	for _, g := range groups {
		if id := parse(g); id != nil {
			who.groups = append(who.groups, *id)
		}
	}
	onlyGroup := who.uid == nil && who.gid != nil
	return who, numeric && !onlyGroup
}

// findIdentities returns the identity of each box, by the box's name.
func (s *sandbox) findIdentities(ctx context.Context) (map[string]identity, error) {
	identities := map[string]identity{}
	for i := range s.spec.Boxes {
		b := &s.spec.Boxes[i]
		if s.userMode(b) != userByLookup {
			identities[b.Name], _ = parseIdentity(b.User, b.Groups)
			continue
		}
		key := fmt.Sprintln(s.images[b.Name], b.User, b.Groups)
		who, err := s.run.identities.Get(ctx, key, func() (identity, error) { return s.lookUpUser(ctx, b) })
		if err != nil {
			return nil, err
		}
		identities[b.Name] = who
	}
	return identities, nil
}

// lookUpUser reads the IDs of a box's user from its image, in a temporary pod. No program of the image runs.
func (s *sandbox) lookUpUser(ctx context.Context, of *spec.Box) (who identity, err error) {
	temporary := s.temporary("survey")
	defer func() { err = temporary.cleanUp(ctx, err) }()
	b, err := temporary.startIdleCopy(ctx, of)
	if err != nil {
		return identity{}, err
	}
	// If only the groups are wanted, root stands in for the user.
	info, err := b.describeContainer(ctx, cmp.Or(of.User, "0"), of.Groups)
	if _, unknown := errors.AsType[*programError](err); unknown {
		return identity{}, s.refuse(of.Key("user"), "%v; name one that the image has, or give a number", err)
	}
	if err != nil {
		return identity{}, err
	}
	ids := strings.Split(info.ids, ",")
	who, _ = parseIdentity(ids[0], ids[1:])
	if of.User == "" {
		return identity{groups: slices.DeleteFunc(who.groups, func(g int64) bool { return g == 0 })}, nil
	}
	return who, nil
}

// startIdleCopy starts a pod that has a box's image and runtime, and runs only the guest.
func (s *sandbox) startIdleCopy(ctx context.Context, of *spec.Box) (*blueprint, error) {
	b := s.boxPod(&spec.Box{
		Name:     of.Name,
		Build:    of.Build,
		Pull:     of.Pull,
		Platform: of.Platform,
		Idle:     true,
		Security: spec.Security{Runtime: of.Security.Runtime},
	}, identity{})
	if err := s.createAll(ctx, nil, []*blueprint{b}); err != nil {
		return nil, err
	}
	if err := s.installGuest(ctx, b.pod); err != nil {
		return nil, err
	}
	if err := b.pod.release(ctx, nil); err != nil {
		return nil, err
	}
	return b, s.awaitContainer(ctx, b.pod, b.container)
}

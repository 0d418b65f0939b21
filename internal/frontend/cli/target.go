package cli

import (
	"fmt"
	"slices"
	"strings"

	"paddock"
	"paddock/internal/frontend/api"
	"paddock/internal/run/state"
)

// A target is a box that some run, perhaps in another process, owns.
type target struct {
	*api.Client
	info paddock.Info
	box  string
}

func (t *target) path() string { return api.BoxPath(t.info.ID, t.box) }

// find resolves "ID" or "ID/BOX", where the start of an id is enough.
func (a *app) find(name string) (*target, error) {
	id, box, named := strings.Cut(name, "/")
	all, err := paddock.List(a.options)
	if err != nil {
		return nil, err
	}
	all = slices.DeleteFunc(all, func(info paddock.Info) bool { return id == "" || !strings.HasPrefix(info.ID, id) })
	if len(all) == 0 {
		return nil, fmt.Errorf("there is no sandbox %q; \"paddock ps\" lists them", id)
	}
	if len(all) > 1 {
		return nil, fmt.Errorf("%d sandboxes start with %q; give more of the id", len(all), id)
	}
	info := all[0]
	names := boxNames(info)
	if !named {
		box = names[0]
	} else if !slices.Contains(names, box) {
		return nil, fmt.Errorf("sandbox %s has no box %q; it has %s", info.ID, box, strings.Join(names, ", "))
	}
	dir, err := state.Dir()
	return &target{api.NewClient(state.Socket(dir, info.Run)), info, box}, err
}

// findLive is find for a sandbox that must still have an owner.
func (a *app) findLive(name string) (*target, error) {
	t, err := a.find(name)
	if err == nil && t.info.Abandoned {
		err = fmt.Errorf("the run that owned sandbox %s has died; \"paddock cleanup\" removes what it left", t.info.ID)
	}
	return t, err
}

func boxNames(info paddock.Info) (names []string) {
	for _, b := range info.Boxes {
		names = append(names, b.Name)
	}
	return names
}

func sayConsole(b paddock.BoxInfo) {
	if b.Console != "" {
		say("the console of %s is at %s", b.Name, b.Console)
	}
}

package proxmox

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A template is a VM that boxes are linked clones of.
type template struct {
	id     int
	config config
}

// Digest implements ability.Digester. Proxmox keeps no sum of a disk, so this is
// the template's id and the server's digest of its settings, which name the disk.
func (s *sandbox) Digest(box string) string {
	for _, m := range s.machines {
		if m.box.Name == box && m.template != nil {
			return fmt.Sprintf("template-%d:%s", m.template.id, m.template.config.text("digest"))
		}
	}
	return ""
}

// inspectTag marks the templates that the operator offers to evals.
const inspectTag = "inspect"

// tagged returns the ids of the templates that have all the tags, the lowest first.
func (v *server) tagged(ctx context.Context, tags ...string) (ids []int, err error) {
	all, err := v.list(ctx)
	for _, l := range all {
		if l.Template != 0 && !slices.ContainsFunc(tags, func(tag string) bool { return !l.tagged(tag) }) {
			ids = append(ids, int(l.ID))
		}
	}
	slices.Sort(ids)
	return ids, err
}

var diskKey = regexp.MustCompile(`^(ide|sata|scsi|virtio)\d+$`)

// diskBus is the bus of a VM's first disk.
func diskBus(c config) string {
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if bus := diskKey.FindStringSubmatch(key); bus != nil && !strings.Contains(c.text(key), "media=cdrom") {
			return bus[1]
		}
	}
	return ""
}

// findTemplate finds or makes the machine's template, and checks the machine against it.
func (m *machine) findTemplate(ctx context.Context) error {
	s, v, from, key := m.sandbox, m.server, m.box.Machine, m.box.Key("x-paddock.vm")
	if m.windows = isWindows(from.OS); s.build != nil {
		return nil
	}
	if m == s.gateway {
		key = "PADDOCK_PROXMOX_GATEWAY_TEMPLATE"
	}
	r, err := m.recipe(ctx)
	if err != nil {
		return s.refuse(key, "%v", err)
	}
	m.template, err = v.templates.Get(ctx, r.tag, func() (*template, error) {
		ids, err := v.tagged(ctx, inspectTag, r.tag)
		switch {
		case err != nil:
		case r.fetch != nil:
			ids, err = s.obtain(ctx, r)
		case len(ids) != 1:
			err = s.refuse(key, "the Proxmox instance %s must have one template with the tags %q and %q, and has %d", v.ID, inspectTag, r.tag, len(ids))
		}
		if err != nil {
			return nil, err
		}
		c, err := v.config(ctx, ids[0])
		return &template{ids[0], c}, err
	})
	if err != nil {
		return err
	} else if bus := diskBus(m.template.config); from.DiskBus != "" && from.DiskBus != bus {
		return s.refuse(key, "disk_controller is %s, but the template's disk is on %s; remove it, or change the template", from.DiskBus, bus)
	}
	if m.windows = m.windows || from.OS == "" && isWindows(m.template.config.text("ostype")); !m.windows {
		return nil
	}
	for key, stated := range linuxKeys(m.box) {
		if stated || m == s.gateway {
			return s.refuse(m.box.Key(key), "the template is of Windows, and this needs Linux")
		}
	}
	return nil
}

func (m *machine) recipe(ctx context.Context) (*recipe, error) {
	switch from := m.box.Machine; {
	case from.OVA != "":
		return m.sandbox.ovaRecipe(ctx, from)
	case from.BuiltIn != "":
		return m.sandbox.builtInRecipe(from.BuiltIn), nil
	default:
		return &recipe{tag: from.Template}, nil
	}
}

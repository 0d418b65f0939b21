package verifiable

import "paddock/spec"

// Control returns the spec of a box named "control" that has a way out, for the
// controls of a verification. It has the image of from's default box, so that
// there is nothing to fetch, but it runs none of the image's programs.
func Control(from *spec.Spec) *spec.Spec {
	defaultBox := &from.Boxes[0]
	control := spec.Box{
		Name:     "control",
		Image:    defaultBox.Image,
		Pull:     defaultBox.Pull,
		Build:    defaultBox.Build,
		Platform: defaultBox.Platform,
		Idle:     true,
		Health:   &spec.Health{Disabled: true},
		User:     "0:0",
		WorkDir:  "/",
		Networks: []spec.Attachment{{Network: "open"}},
		Security: spec.Security{CapDrop: []string{"ALL"}, CapAdd: []string{ControlCapability}, NoNewPrivileges: true},
	}
	return &spec.Spec{Networks: []spec.Network{{Name: "open", Open: true}}, Boxes: []spec.Box{control}}
}

// OneHost returns a Stage's Hosts for boxes that all run on the same machine.
func OneHost(s *spec.Spec, host Site) map[string]Site {
	hosts := map[string]Site{}
	for _, b := range s.Boxes {
		hosts[b.Name] = host
	}
	return hosts
}

package docker

import "paddock/backend"

func (d *docker) Traits() backend.Traits { return backend.Traits{} }

package ability

import "paddock/backend"

// An ImageHolder is a Plan whose images others can remove while no sandbox uses them.
type ImageHolder interface {
	// HoldImages keeps the plan's images until the owner is swept, as far as it can.
	// It is called before each removal of a sandbox, and should be quick if they are held already.
	HoldImages(backend.Owner)
}

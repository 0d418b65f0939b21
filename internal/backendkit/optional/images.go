package optional

// An ImageHolder is a Plan whose images others can remove while no sandbox uses them.
type ImageHolder interface {
	// HoldImages keeps the plan's images until its run is swept, as far as it can.
	// It is called before each removal of a sandbox, and should be quick if they are held already.
	HoldImages()
}

// A PruneDetector is a Plan whose networks and containers others can remove before they are in use.
type PruneDetector interface {
	// Pruned reports whether a start failed because something that it had made was removed.
	Pruned(error) bool
}

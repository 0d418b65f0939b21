package backend

// A Warmer is a Plan whose sandboxes may be started before they are asked for.
type Warmer interface {
	// Images identifies what the boxes would run, so that one that was started from
	// other images is not handed over. It is empty if none should start early.
	Images() string
}

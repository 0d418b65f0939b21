package plan

import (
	"paddock/backend"
	"paddock/internal/run/state"
)

// BackendRuns has each backend's handle on one run, by the backend's name. It does not change.
type BackendRuns map[string]backend.Run

// Attach returns the backends' handles on a run, which is this process's own or a dead one that it has claimed.
func (all Backends) Attach(run *state.Run) BackendRuns {
	runs := BackendRuns{}
	for _, b := range all {
		// Of two backends with one name the first counts, as in Find.
		if name := b.Name(); runs[name] == nil {
			runs[name] = b.Attach(backend.Owner{Run: run.ID, Dir: string(run.BackendDir(name))})
		}
	}
	return runs
}

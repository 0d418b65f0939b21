package paddock

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"paddock/internal/run/plan"
	"paddock/internal/run/state"
)

// List returns the sandboxes of all this user's runs, oldest first.
func List(options Options) ([]Info, error) {
	runs, err := allRuns(&options)
	all := []Info{}
	for _, run := range runs {
		abandoned := !run.Alive()
		for _, info := range state.Records[Info](run) {
			info.Abandoned = abandoned
			all = append(all, info)
		}
	}
	slices.SortFunc(all, func(a, b Info) int { return a.Created.Compare(b.Created) })
	return all, err
}

// Cleanup removes what dead runs left, and returns the sandboxes that it
// removed. It never touches a run that is alive, or may be.
func Cleanup(ctx context.Context, options Options) ([]Info, error) {
	runs, err := allRuns(&options)
	removed := []Info{}
	for _, run := range runs {
		if !run.Claim() {
			run.Prune()
			continue
		}
		records := state.Records[Info](run)
		if sweepErr := sweep(ctx, run, plan.Backends(options.Backends).Attach(run)); sweepErr != nil {
			err = errors.Join(err, sweepErr)
		} else {
			removed = append(removed, records...)
		}
	}
	return removed, err
}

func allRuns(options *Options) ([]*state.Run, error) {
	dir, err := options.stateDir()
	if err != nil {
		return nil, err
	}
	return state.Runs(dir)
}

// sweep ends a run that the caller holds, or leaves it on record if anything survives.
func sweep(ctx context.Context, run *state.Run, handles plan.BackendRuns) error {
	names, err := run.Backends()
	settled := true
	for _, name := range names {
		handle, known := handles[name]
		if !known {
			err = errors.Join(err, fmt.Errorf("this program lacks the %s backend", name))
			continue
		}
		sweepErr := handle.Sweep(ctx)
		if errors.Is(sweepErr, state.ErrUnsettled) {
			settled = false
		} else {
			err = errors.Join(err, sweepErr)
		}
	}
	switch {
	case err != nil:
		run.Abandon()
		return fmt.Errorf("run %s left something behind; run \"paddock cleanup\" once this is fixed: %w", run.ID, err)
	case !settled:
		return run.Shelve()
	}
	return run.End()
}

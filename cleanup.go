package paddock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"paddock/backend"
	"paddock/internal/run/state"
)

// Info describes a sandbox.
type Info struct {
	ID      string            `json:"id"`
	Run     string            `json:"run"`
	Backend string            `json:"backend"`
	Profile string            `json:"profile"`
	Created time.Time         `json:"created"`
	Labels  map[string]string `json:"labels,omitempty"`
	// Gated says that the sandbox has an allowlist, and so a gateway.
	Gated bool `json:"gated"`
	// Tools names the tools that a model may call, if the profile is T1.
	Tools []string `json:"tools,omitempty"`
	// Warm says that it had been started before it was asked for.
	Warm bool `json:"warm,omitempty"`
	// Kept is set by [Sandbox.Keep].
	Kept bool `json:"kept"`
	// Abandoned says that the run which owned the sandbox has died.
	Abandoned bool `json:"abandoned"`
	// Gaps lists the features of Linux that the boxes needed and lack.
	Gaps []Gap `json:"gaps,omitempty"`
	// Boxes has the default box first.
	Boxes []BoxInfo `json:"boxes"`
}

// BoxInfo describes a box.
type BoxInfo struct {
	Name  string `json:"name"`
	Image string `json:"image"`
	// Container is the box's name for Docker's own tools, if it has one.
	Container string `json:"container,omitempty"`
	// Console is the address of a web page that shows the box's screen, if it has one.
	Console string `json:"console,omitempty"`
	// Ended says why the box no longer runs, and is empty while it does.
	Ended string         `json:"ended,omitempty"`
	Ports []backend.Port `json:"ports,omitempty"`
}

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
		if sweepErr := sweep(ctx, &options, run); sweepErr != nil {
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
func sweep(ctx context.Context, options *Options, run *state.Run) error {
	names, err := run.Backends()
	settled := true
	for _, name := range names {
		if b := options.backend(name); b == nil {
			err = errors.Join(err, fmt.Errorf("this program lacks the %s backend", name))
		} else if sweepErr := b.Sweep(ctx, backend.Owner{Run: run.ID, Dir: run.BackendDir(name)}); errors.Is(sweepErr, state.ErrUnsettled) {
			settled = false
		} else {
			err = errors.Join(err, sweepErr)
		}
	}
	if err != nil {
		run.Abandon()
		return fmt.Errorf("run %s left something behind; run \"paddock cleanup\" once this is fixed: %w", run.ID, err)
	} else if !settled {
		return run.Shelve()
	}
	return run.End()
}

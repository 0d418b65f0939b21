package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/util/termsafe"
	"paddock/spec"
)

// addDefaults fills in the limits that the box does not state and the engine can enforce.
func (c *connection) addDefaults(r *moby.Resources, b *spec.Box) {
	if r.Memory == 0 && c.info.MemoryLimit {
		// The engine refuses a limit below the reservation, or above that of memory and swap.
		r.Memory = max(container.DefaultMemory(c.info.MemTotal), r.MemoryReservation)
		if r.MemorySwap > 0 {
			r.Memory = min(r.Memory, r.MemorySwap)
		} else if r.MemorySwap == 0 && c.info.SwapLimit {
			r.MemorySwap = r.Memory
		}
	}
	if r.PidsLimit != nil {
		return
	}
	tasks := int64(container.DefaultProcesses)
	if c.underGVisor(b) {
		// Not under runc, where this would count a user's processes in every box together.
		if !slices.ContainsFunc(r.Ulimits, func(u *moby.Ulimit) bool { return u.Name == "nproc" }) {
			r.Ulimits = append(r.Ulimits, &moby.Ulimit{Name: "nproc", Soft: tasks, Hard: tasks})
		}
		tasks = container.GVisorTasks(tasks, c.info.NCPU)
	}
	if c.info.PidsLimit {
		r.PidsLimit = &tasks
	}
}

func (c *connection) underGVisor(b *spec.Box) bool {
	return container.IsGVisor(cmp.Or(b.Security.Runtime, c.info.DefaultRuntime))
}

// countsGuestTasks reports whether the box states a limit that the guest's threads count against.
// Under gVisor the engine's limit counts gVisor's own tasks, and not the box's.
func (c *connection) countsGuestTasks(b *spec.Box) bool {
	return b.Limits.Processes > 0 && !c.underGVisor(b)
}

// ExemptTasks implements ability.ProcessLimiter.
func (b *box) ExemptTasks(ctx context.Context, tasks int64) error {
	if !b.countsGuestTasks(b.from.spec) {
		return nil
	}
	limit := b.from.spec.Limits.Processes + tasks
	_, err := b.ContainerUpdate(ctx, b.id, client.ContainerUpdateOptions{Resources: &moby.Resources{PidsLimit: &limit}})
	return err
}

// warnOfDefaults names the defaults that a box of the plan has to go without.
func (p *plan) warnOfDefaults(notify backend.Notify) {
	warn := func(lacking bool, stated func(spec.Limits) int64, format string, args ...any) {
		if lacking && slices.ContainsFunc(p.spec.Boxes, func(b spec.Box) bool { return stated(b.Limits) == 0 }) {
			notify(backend.Notice{Kind: backend.Warning, Text: fmt.Sprintf(format, args...)})
		}
	}
	const lacks = `boxes have no limit on %s, since this engine lacks the cgroup controller for it; see "docker info"`
	memory := func(l spec.Limits) int64 { return l.Memory }
	warn(!p.info.MemoryLimit, memory, lacks, "memory")
	warn(p.info.MemoryLimit && !p.info.SwapLimit, memory, lacks, "swap")
	warn(!p.info.PidsLimit, func(l spec.Limits) int64 { return l.Processes }, lacks, "processes")
	warn(p.root == "", func(l spec.Limits) int64 { return l.Disk },
		"boxes have no limit on disk, since the engine's disk cannot be seen from here; where its storage has quotas, state x-paddock.disk_limit")
}

// A box this near to a limit may keep the runtime from starting a program in it.
const (
	fewTasks     = 64
	littleMemory = 64 << 20
)

// strained reports whether the box has all but used up its processes or its memory.
func (b *box) strained(ctx context.Context) bool {
	result, err := b.ContainerStats(ctx, b.id, client.ContainerStatsOptions{})
	if err != nil {
		return false
	}
	defer result.Body.Close()
	var stats moby.StatsResponse
	if json.NewDecoder(result.Body).Decode(&stats) != nil {
		return false
	}
	tasks, memory := stats.PidsStats, stats.MemoryStats
	// The kernel frees cached files when it needs the room.
	used := memory.Usage - min(memory.Stats["active_file"]+memory.Stats["inactive_file"], memory.Usage)
	near := func(used, limit, margin uint64) bool {
		return limit > 0 && limit < math.MaxInt64 && used+margin >= limit
	}
	return near(tasks.Current, tasks.Limit, fewTasks) || near(used, memory.Limit, littleMemory)
}

// damage is what an engine says when it trips over files that the agent can change.
var damage = []string{"/dev/null", "/etc/passwd", "/etc/group", "unable to find user", "unable to find group", "unable to setup user", "chdir to cwd"}

// notStarted says whose doing it is that the engine could not start a guest,
// in a box where it has started one before. Without evidence it is a fault.
func (b *box) notStarted(ctx context.Context, complaint string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), outage)
	defer cancel()
	if b.strained(ctx) {
		return io.ErrUnexpectedEOF // which is tried again, since the box may make room
	} else if slices.ContainsFunc(damage, func(text string) bool { return strings.Contains(complaint, text) }) {
		return backend.ErrObstructed
	}
	return engineFailed(complaint)
}

func engineFailed(complaint string) error {
	return fmt.Errorf("%w: %s", backend.ErrNotStarted, termsafe.Line(complaint))
}

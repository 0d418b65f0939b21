package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"paddock/internal/backendkit/optional"
)

// Usage implements ability.Gauge. A box whose engine is on another machine, or in a VM, takes nothing of this one's.
func (b *box) Usage(ctx context.Context, resource optional.Resource) (int64, error) {
	switch {
	case b.root == "":
		return 0, nil
	case resource == optional.Disk, resource == optional.Inodes:
		return b.diskUsage(ctx, resource)
	}
	stats, err := b.readGroup()
	if err != nil {
		if stats, err = b.stats(ctx); err != nil {
			return 0, err
		}
	}
	if resource == optional.Processes {
		return int64(stats.PidsStats.Current), nil
	}
	// The kernel drops cached files when it needs the room.
	memory := stats.MemoryStats
	return int64(memory.Usage - min(memory.Stats["active_file"]+memory.Stats["inactive_file"], memory.Usage)), nil
}

func (b *box) stats(ctx context.Context) (*moby.StatsResponse, error) {
	result, err := b.ContainerStats(ctx, b.id, client.ContainerStatsOptions{})
	if err != nil {
		return nil, err
	}
	defer result.Body.Close()
	stats := new(moby.StatsResponse)
	return stats, json.NewDecoder(result.Body).Decode(stats)
}

// findGroup returns the path of a container's control group, or nothing if its main process is not on this machine.
func findGroup(id string, pid int) string {
	membership, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return groupOf(id, string(membership))
}

// groupOf finds a container's control group in the text of /proc/PID/cgroup. An engine may put that group
// below any parent, but names it after the container. The process may have moved to a group further down.
func groupOf(id, membership string) string {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		folders := strings.Split(fields[len(fields)-1], "/")
		own := slices.IndexFunc(folders, func(name string) bool { return strings.Contains(name, id) })
		// A path with ".." is outside this process's cgroup namespace.
		if own >= 0 && !slices.Contains(folders, "..") {
			return strings.Join(folders[:own+1], "/")
		}
	}
	return ""
}

// groupFile reads a file of the container's control group, for a controller.
func (b *box) groupFile(controller, name string) ([]byte, error) {
	if b.group == "" {
		return nil, errors.New("the container's control group is not on this machine")
	}
	if b.info.CgroupVersion == "2" {
		controller = ""
	}
	return os.ReadFile(filepath.Join("/sys/fs/cgroup", controller, b.group, name))
}

func (b *box) groupNumber(controller, name string) (uint64, error) {
	text, err := b.groupFile(controller, name)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}

// readGroup reads the figures that Usage needs from the kernel, since the engine may take a second to tell them.
func (b *box) readGroup() (stats *moby.StatsResponse, err error) {
	stats = &moby.StatsResponse{MemoryStats: moby.MemoryStats{Stats: map[string]uint64{}}}
	if stats.PidsStats.Current, err = b.groupNumber("pids", "pids.current"); err != nil {
		return nil, err
	}
	usage := "memory.usage_in_bytes"
	if b.info.CgroupVersion == "2" {
		usage = "memory.current"
	}
	if stats.MemoryStats.Usage, err = b.groupNumber("memory", usage); err != nil {
		return nil, err
	}
	text, err := b.groupFile("memory", "memory.stat")
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		stats.MemoryStats.Stats[name], _ = strconv.ParseUint(value, 10, 64)
	}
	return stats, err
}

// processes returns the host's ids of the container's processes, or none if they cannot be read.
func (b *box) processes() []string {
	text, _ := b.groupFile("pids", "cgroup.procs")
	return strings.Fields(string(text))
}

package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"paddock/internal/ability"
)

// Usage implements ability.Gauge. A box whose engine is on another machine, or in a VM, takes nothing of this one's.
func (b *box) Usage(ctx context.Context, resource ability.Resource) (int64, error) {
	switch {
	case b.root == "":
		return 0, nil
	case resource == ability.Disk, resource == ability.Inodes:
		return b.diskUsage(ctx, resource)
	}
	stats, err := b.readGroup()
	if err != nil {
		if stats, err = b.stats(ctx); err != nil {
			return 0, err
		}
	}
	if resource == ability.Processes {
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

// groupPaths are where an engine on this machine puts a container's control
// group: with systemd, rootless with systemd, and without systemd.
var groupPaths = []string{
	"system.slice/docker-%[1]s.scope",
	"user.slice/user-%[2]d.slice/user@%[2]d.service/user.slice/docker-%[1]s.scope",
	"docker/%[1]s",
}

// groupFile reads a file of the container's control group, for a controller.
func (b *box) groupFile(controller, name string) (text []byte, err error) {
	if b.info.CgroupVersion == "2" {
		controller = ""
	}
	for _, path := range groupPaths {
		if text, err = os.ReadFile(filepath.Join("/sys/fs/cgroup", controller, fmt.Sprintf(path, b.id, os.Getuid()), name)); err == nil {
			break
		}
	}
	return text, err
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

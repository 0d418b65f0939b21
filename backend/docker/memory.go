package docker

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
)

// peakFiles are where an engine on this machine has a container's peak under cgroup
// v2: with systemd, rootless with systemd, and without systemd.
var peakFiles = []string{
	"/sys/fs/cgroup/system.slice/docker-%[1]s.scope/memory.peak",
	"/sys/fs/cgroup/user.slice/user-%[2]d.slice/user@%[2]d.service/user.slice/docker-%[1]s.scope/memory.peak",
	"/sys/fs/cgroup/docker/%[1]s/memory.peak",
}

// PeakMemory implements ability.Meter. The engine reports a peak only under cgroup v1.
func (b *box) PeakMemory(ctx context.Context) int64 {
	if b.info.CgroupVersion == "2" {
		for _, file := range peakFiles {
			text, _ := os.ReadFile(fmt.Sprintf(file, b.id, os.Getuid()))
			if peak, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				return peak
			}
		}
		return 0
	}
	result, err := b.ContainerStats(ctx, b.id, client.ContainerStatsOptions{})
	if err != nil {
		return 0
	}
	defer result.Body.Close()
	var stats moby.StatsResponse
	_ = json.NewDecoder(result.Body).Decode(&stats)
	return int64(stats.MemoryStats.MaxUsage)
}

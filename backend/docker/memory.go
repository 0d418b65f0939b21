package docker

import "context"

// PeakMemory implements ability.Meter. The engine reports a peak only under cgroup v1.
func (b *box) PeakMemory(ctx context.Context) int64 {
	if b.info.CgroupVersion == "2" {
		peak, _ := b.groupNumber("memory", "memory.peak")
		return int64(peak)
	}
	stats, err := b.stats(ctx)
	if err != nil {
		return 0
	}
	return int64(stats.MemoryStats.MaxUsage)
}

package docker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
	"golang.org/x/sync/singleflight"

	"paddock/internal/backendkit/optional"
)

// DiskFolder implements optional.Gauge.
func (b *box) DiskFolder() string { return b.dataDir }

// diskUsage returns the bytes or the inodes of the box's writable layer and volumes. It reads the engine's
// directories if this user may, since the engine is slower, counts the holes in sparse files and misses deleted files.
func (b *box) diskUsage(ctx context.Context, resource optional.Resource) (int64, error) {
	found, err := b.ContainerInspect(ctx, b.id, client.ContainerInspectOptions{})
	if err != nil {
		return 0, err
	}
	counted, err := b.countFiles(ctx, &found.Container)
	switch {
	case err == nil && resource == optional.Inodes:
		return counted.inodes, nil
	case err == nil:
		return counted.bytes, nil
	case resource == optional.Inodes:
		return 0, err // the engine does not count inodes
	}
	return b.engineDiskUsage(ctx)
}

func writableVolumes(c *moby.InspectResponse) []moby.MountPoint {
	return slices.DeleteFunc(slices.Clone(c.Mounts), func(m moby.MountPoint) bool { return m.Type != mount.TypeVolume || !m.RW })
}

func (b *box) countFiles(ctx context.Context, c *moby.InspectResponse) (*diskCounter, error) {
	if c.GraphDriver == nil || c.GraphDriver.Data["UpperDir"] == "" {
		return nil, errors.New("the container's writable layer is not a folder that can be read")
	}
	dirs := []string{c.GraphDriver.Data["UpperDir"]}
	for _, volume := range writableVolumes(c) {
		dirs = append(dirs, volume.Source)
	}
	counter := &diskCounter{seen: map[uint64]bool{}}
	for _, dir := range dirs {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return nil, err
		}
		counter.addDir(ctx, root, 0)
		root.Close()
	}
	counter.addDeletedFiles(b.hostPIDs())
	return counter, ctx.Err()
}

// engineDiskUsage asks the engine for the apparent size of the files in the box's writable layer and volumes.
func (b *box) engineDiskUsage(ctx context.Context) (int64, error) {
	found, err := b.ContainerInspect(ctx, b.id, client.ContainerInspectOptions{Size: true})
	if err != nil {
		return 0, err
	}
	total := positiveOrZero(found.Container.SizeRw)
	volumes := writableVolumes(&found.Container)
	if len(volumes) == 0 {
		return total, nil
	}
	sizes, err := b.volumeSizes(ctx)
	if err != nil {
		return 0, fmt.Errorf("measuring volumes: %w", err)
	}
	for _, volume := range volumes {
		total += sizes[volume.Name]
	}
	return total, nil
}

// positiveOrZero reads a number for which the engine uses both nil and -1 to mean none.
func positiveOrZero(n *int64) int64 {
	if n == nil {
		return 0
	}
	return max(*n, 0)
}

// volumeSizeCalls merges concurrent calls to one engine. An engine measures all
// its volumes in each call, and may refuse a second call during the first.
var volumeSizeCalls singleflight.Group

func (c *connection) volumeSizes(ctx context.Context) (map[string]int64, error) {
	result, err, _ := volumeSizeCalls.Do(c.endpoint.Host, func() (any, error) {
		usage, err := c.DiskUsage(ctx, client.DiskUsageOptions{Volumes: true, Verbose: true})
		sizes := map[string]int64{}
		for _, volume := range usage.Volumes.Items {
			if volume.UsageData != nil {
				sizes[volume.Name] = max(volume.UsageData.Size, 0)
			}
		}
		return sizes, err
	})
	return result.(map[string]int64), err
}

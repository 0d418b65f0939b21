package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	moby "github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
	"golang.org/x/sync/singleflight"

	"paddock/internal/backendkit/optional"
)

// visibleRoot returns the engine's folder, or nothing if this machine does not have it.
func (c *connection) visibleRoot() string {
	if _, err := os.Stat(c.info.DockerRootDir); err != nil || !c.endpoint.Local() {
		return ""
	}
	return c.info.DockerRootDir
}

// DiskFolder implements ability.Gauge.
func (b *box) DiskFolder() string { return b.root }

// diskUsage returns the bytes or the inodes of the box's writable layer and volumes. It reads the engine's
// folders if this user may, since the engine is slower, counts the holes in sparse files and misses deleted ones.
func (b *box) diskUsage(ctx context.Context, resource optional.Resource) (int64, error) {
	found, err := b.ContainerInspect(ctx, b.id, client.ContainerInspectOptions{})
	if err != nil {
		return 0, err
	}
	tally, err := b.readFolders(ctx, &found.Container)
	switch {
	case err == nil && resource == optional.Inodes:
		return tally.inodes, nil
	case err == nil:
		return tally.bytes, nil
	case resource == optional.Inodes:
		return 0, err
	}
	return b.askEngineForDisk(ctx)
}

func writableVolumes(c *moby.InspectResponse) []moby.MountPoint {
	return slices.DeleteFunc(slices.Clone(c.Mounts), func(m moby.MountPoint) bool { return m.Type != mount.TypeVolume || !m.RW })
}

func (b *box) readFolders(ctx context.Context, c *moby.InspectResponse) (*diskTally, error) {
	if c.GraphDriver == nil || c.GraphDriver.Data["UpperDir"] == "" {
		return nil, errors.New("the container's writable layer is not a folder that can be read")
	}
	folders := []string{c.GraphDriver.Data["UpperDir"]}
	for _, volume := range writableVolumes(c) {
		folders = append(folders, volume.Source)
	}
	tally := &diskTally{linked: map[uint64]bool{}}
	for _, folder := range folders {
		root, err := os.OpenRoot(folder)
		if err != nil {
			return nil, err
		}
		tally.addFolder(ctx, root, 0)
		root.Close()
	}
	tally.addDeletedFiles(b.processes())
	return tally, ctx.Err()
}

// A diskTally adds up the room that files take. The box changes them meanwhile, so what cannot be read is passed over.
type diskTally struct {
	bytes, inodes int64
	// linked has the inodes that were counted and may be met again.
	linked map[uint64]bool
}

// maxDepth bounds the folders that a walk holds open.
const maxDepth = 128

func (t *diskTally) add(info fs.FileInfo) {
	stat := info.Sys().(*syscall.Stat_t)
	if !info.IsDir() && stat.Nlink != 1 {
		if t.linked[stat.Ino] {
			return
		}
		t.linked[stat.Ino] = true
	}
	t.bytes += stat.Blocks * 512
	t.inodes++
}

// addFolder stays below root, whatever links the box makes.
func (t *diskTally) addFolder(ctx context.Context, root *os.Root, depth int) {
	folder, err := root.Open(".")
	if err != nil {
		return
	}
	defer folder.Close()
	for ctx.Err() == nil {
		names, err := folder.Readdirnames(1024)
		if err != nil {
			return
		}
		for _, name := range names {
			info, err := root.Lstat(name)
			if err != nil {
				continue
			}
			t.add(info)
			if !info.IsDir() || depth == maxDepth {
				continue
			}
			// With the dot, a pipe that has just taken the folder's place is refused instead of waited for.
			if below, err := root.OpenRoot(name + "/."); err == nil {
				t.addFolder(ctx, below, depth+1)
				below.Close()
			}
		}
	}
}

// addDeletedFiles counts the files that processes hold open and that no folder lists, as temporary files often are.
func (t *diskTally) addDeletedFiles(pids []string) {
	for _, pid := range pids {
		descriptors, _ := filepath.Glob("/proc/" + pid + "/fd/*")
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			if !strings.HasSuffix(target, " (deleted)") || inMemory(descriptor) {
				continue
			}
			if info, err := os.Stat(descriptor); err == nil && info.Mode().IsRegular() && info.Sys().(*syscall.Stat_t).Nlink == 0 {
				t.add(info)
			}
		}
	}
}

// inMemory reports whether a file is on a tmpfs, as a memfd is.
func inMemory(file string) bool {
	const tmpfsMagic = 0x01021994
	var stat syscall.Statfs_t
	return syscall.Statfs(file, &stat) == nil && stat.Type == tmpfsMagic
}

// askEngineForDisk returns the apparent size of the files in the box's writable layer and volumes.
func (b *box) askEngineForDisk(ctx context.Context) (int64, error) {
	found, err := b.ContainerInspect(ctx, b.id, client.ContainerInspectOptions{Size: true})
	if err != nil {
		return 0, err
	}
	total := max(*cmp.Or(found.Container.SizeRw, new(int64)), 0)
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

// volumeSurveys joins the calls for one engine, which measures all its volumes at once and may refuse to do so twice at a time.
var volumeSurveys singleflight.Group

func (c *connection) volumeSizes(ctx context.Context) (map[string]int64, error) {
	result, err, _ := volumeSurveys.Do(c.endpoint.Host, func() (any, error) {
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

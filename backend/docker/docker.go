// Package docker runs boxes as containers, through the Docker Engine API. It
// needs no file system in common with the engine.
package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"paddock/backend"
	"paddock/internal/backendkit/container"
	"paddock/internal/backendkit/engine"
	"paddock/internal/run/state"
	"paddock/internal/util/once"
	"paddock/internal/util/parallel"
)

// Options configure the backend.
type Options struct {
	// Host is the engine's address. By default it is found as the docker command finds it.
	Host string
	// Subnets is the IPv4 range that networks are cut from. It defaults to
	// $PADDOCK_SUBNETS, then to 10.213.0.0/16.
	Subnets string
}

// Labels on everything that the backend makes.
const (
	runLabel     = "paddock.run"
	sandboxLabel = "paddock.sandbox"
)

// endpointFile records, in the owner's folder, which engine to sweep.
const endpointFile = "engine.json"

// callTime bounds one call that should be quick, on an engine that may be very busy.
const callTime = 5 * time.Minute

type docker struct {
	options Options
	engines once.Map[*connection]
	runs    sync.Map // of *run, by id
}

// A connection is an engine that has answered.
type connection struct {
	*client.Client
	endpoint engine.Endpoint
	info     system.Info
	pool     netip.Prefix
	root     string // the engine's folder, or empty if this machine does not have it
	// dir is the owner's folder. Only a run's copy has it, and can create things.
	dir string
}

// New returns the backend. It touches nothing until it is used.
func New(options Options) backend.Backend {
	if options.Subnets == "" {
		options.Subnets = os.Getenv("PADDOCK_SUBNETS")
	}
	return &docker{options: options}
}

func (d *docker) Name() string { return "docker" }

func (d *docker) Available(ctx context.Context) error {
	_, err := d.connect(ctx)
	return err
}

func (d *docker) connect(ctx context.Context) (*connection, error) {
	return d.engines.Get(ctx, "", func() (c *connection, err error) {
		c = &connection{endpoint: engine.Endpoint{Host: d.options.Host}, pool: container.DefaultPool}
		if text := d.options.Subnets; text != "" {
			if c.pool, err = netip.ParsePrefix(text); err != nil || !c.pool.Addr().Is4() || c.pool.Bits() > 24 {
				return nil, fmt.Errorf("PADDOCK_SUBNETS is %q; set it to an IPv4 range of /24 or more, such as %s", text, container.DefaultPool)
			}
			c.pool = c.pool.Masked()
		}
		if d.options.Host == "" {
			if c.endpoint, err = engine.Find(); err != nil {
				return nil, err
			}
		}
		if c.Client, err = c.endpoint.Client(); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		result, err := c.Info(ctx, client.InfoOptions{})
		if c.info = result.Info; err != nil {
			return nil, fmt.Errorf("no Docker engine answers at %s; start one, or set DOCKER_HOST (%w)", c.endpoint.Host, err)
		} else if c.info.OSType != "linux" {
			return nil, errors.New("the Docker engine does not run Linux containers; switch it to them")
		}
		c.root = c.visibleRoot()
		return c, nil
	})
}

// finishing returns the context for a call that creates something. It outlasts
// cancellation, because an engine may finish such a call after we have stopped
// waiting, and removal would then miss the result.
func finishing(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), callTime)
}

// gone treats what is already removed as removed.
func gone[T any](_ T, err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func (c *connection) removeContainer(ctx context.Context, id string) error {
	for {
		err := gone(c.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true}))
		// A conflict means that its removal is under way.
		if !errdefs.IsConflict(err) || ctx.Err() != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (c *connection) remember(owner backend.Owner) error {
	data, err := json.Marshal(c.endpoint)
	if err != nil {
		return err
	}
	return state.WriteFile(filepath.Join(owner.Dir, endpointFile), data)
}

// Sweep asks the engine that the run used, whichever this process would choose.
func (d *docker) Sweep(ctx context.Context, owner backend.Owner) error {
	if r, ok := d.runs.LoadAndDelete(owner.Run); ok {
		r.(*run).close()
	}
	data, err := os.ReadFile(filepath.Join(owner.Dir, endpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	c := &connection{dir: owner.Dir}
	if err = errors.Join(err, json.Unmarshal(data, &c.endpoint)); err == nil {
		c.Client, err = c.endpoint.Client()
	}
	if err != nil {
		return err
	}
	defer c.Close()
	settled, err := c.awaitPending(ctx)
	if err = cmp.Or(c.sweep(ctx, runLabel+"="+owner.Run), err); err != nil {
		return fmt.Errorf("on the Docker engine at %s: %w", c.endpoint.Host, err)
	} else if !settled {
		return state.ErrUnsettled
	}
	return nil
}

// sweep removes all that has a label, and names what it could not.
func (c *connection) sweep(ctx context.Context, label string) error {
	marked := client.Filters{}.Add("label", label)
	containers, err := c.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: marked})
	if err != nil {
		return err
	}
	var names [3][]string
	for _, item := range containers.Items {
		names[0] = append(names[0], item.ID)
	}
	networks, networkErr := c.NetworkList(ctx, client.NetworkListOptions{Filters: marked})
	for _, item := range networks.Items {
		names[1] = append(names[1], item.ID)
	}
	volumes, volumeErr := c.VolumeList(ctx, client.VolumeListOptions{Filters: marked})
	for _, item := range volumes.Items {
		names[2] = append(names[2], item.Name)
	}
	return errors.Join(networkErr, volumeErr, c.remove(ctx, names[0], names[1], names[2]))
}

func (c *connection) remove(ctx context.Context, containers, networks, volumes []string) error {
	each := func(kind string, names []string, remove func(string) error) error {
		return parallel.Try(8, names, func(name string) error {
			if err := remove(name); err != nil {
				return fmt.Errorf("%s %s: %w", kind, name, err)
			}
			return nil
		})
	}
	return errors.Join(
		each("container", containers, func(id string) error { return c.removeContainer(ctx, id) }),
		each("network", networks, func(id string) error { return gone(c.NetworkRemove(ctx, id, client.NetworkRemoveOptions{})) }),
		each("volume", volumes, func(id string) error { return gone(c.VolumeRemove(ctx, id, client.VolumeRemoveOptions{})) }),
	)
}

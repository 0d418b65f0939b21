//go:build linux

package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"paddock/backend"
	"paddock/internal/assets"
	"paddock/internal/backendkit/cgroup"
	"paddock/internal/image/store"
	"paddock/internal/run/state"
)

type embedded struct {
	options Options
	cgroups func() cgroup.Group
	setUp   func() error

	// Set by setUp.
	programs string
	images   *store.Store
}

// New returns the backend. It touches nothing until it is used.
func New(options Options) backend.Backend {
	if options.WaiveLimits == nil {
		options.WaiveLimits = strings.FieldsFunc(os.Getenv("PADDOCK_WAIVE_LIMITS"), func(r rune) bool { return r == ',' || r == ' ' })
	}
	e := &embedded{options: options, cgroups: sync.OnceValue(cgroup.Parent)}
	e.setUp = sync.OnceValue(e.install)
	return e
}

func (e *embedded) Name() string { return "embedded" }

func (e *embedded) Available(context.Context) error { return e.setUp() }

func (e *embedded) install() (err error) {
	for _, name := range e.options.WaiveLimits {
		if name != cgroup.CPU && name != cgroup.Memory && name != "all" {
			return fmt.Errorf("%q is not a limit to waive; set PADDOCK_WAIVE_LIMITS to cpu, memory or all", name)
		}
	}
	if err := checkNamespaces(); err != nil {
		return err
	}
	cache := e.options.CacheDir
	if cache == "" {
		if cache, err = state.CacheDir(); err != nil {
			return err
		}
	}
	if cache, err = filepath.Abs(cache); err != nil {
		return err
	}
	e.images = store.NewStore(cache)
	if e.programs, err = assets.Install(cache); err != nil {
		return err
	}
	if err := unix.Access(filepath.Join(e.programs, assets.Runsc), unix.X_OK); err != nil {
		return fmt.Errorf("cannot run programs in %s (%w); delete it, or set PADDOCK_CACHE_DIR to a folder that is not mounted noexec", e.programs, err)
	}
	return nil
}

func rootless() bool { return os.Geteuid() != 0 }

// checkNamespaces names the setting that would stop gVisor, whose own error does not.
func checkNamespaces() error {
	is := func(setting, value string) bool {
		text, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(setting, ".", "/"))
		return strings.TrimSpace(string(text)) == value
	}
	var fix string
	switch {
	case is("user.max_user_namespaces", "0"):
		fix = "user.max_user_namespaces=15000"
	case rootless() && is("kernel.unprivileged_userns_clone", "0"):
		fix = "kernel.unprivileged_userns_clone=1"
	case rootless() && is("kernel.apparmor_restrict_unprivileged_userns", "1"):
		profile, _ := os.ReadFile("/proc/self/attr/current")
		if strings.TrimSpace(string(profile)) != "unconfined" {
			return nil // a profile of its own may allow it
		}
		fix = "kernel.apparmor_restrict_unprivileged_userns=0"
	default:
		return nil
	}
	return fmt.Errorf("this machine forbids the user namespaces that gVisor needs; an administrator can allow them with \"sysctl %s\". The other backends need none", fix)
}

// Sweep finds little to do, since gVisor dies with the process that started it.
func (e *embedded) Sweep(_ context.Context, owner backend.Owner) error {
	sandboxes, err := os.ReadDir(owner.Dir)
	if len(sandboxes) > 0 {
		killStrays(owner.Dir)
	}
	for _, s := range sandboxes {
		err = errors.Join(err, removeSandbox(filepath.Join(owner.Dir, s.Name())))
	}
	return err
}

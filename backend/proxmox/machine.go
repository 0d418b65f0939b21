package proxmox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"paddock/backend/proxmox/internal/pve"
	"paddock/spec"
)

// A machine is one VM of a sandbox.
type machine struct {
	sandbox *sandbox
	server  *server
	box     *spec.Box
	size    size
	nics    []*nic
	// keepsNICs leaves it the NICs of its template.
	keepsNICs bool
	template  *template // nil if it is to become one
	windows   bool

	id    int
	agent *agent
	// saving is held for a snapshot or a restore, when the VM may seem to have stopped.
	saving  sync.Mutex
	started time.Time // by the server's clock
}

func (s *sandbox) newMachine(b *spec.Box, size size) *machine {
	return &machine{sandbox: s, server: s.server, box: b, size: size}
}

func (m *machine) path() string { return m.server.vm(m.id) }

func (m *machine) explain(err error) error {
	if _, bad := errors.AsType[*spec.Error](err); err == nil || bad {
		return err
	}
	return fmt.Errorf("VM %s: %w", m.box.Name, explain(err))
}

// create clones the template. The server's own choice of id reserves nothing, so
// it picks one at random, and the server lets only one taker have it. With six
// digits, the names of the VM's devices still fit the kernel's limit.
func (m *machine) create(ctx context.Context) error {
	v, s := m.server, m.sandbox
	for range 20 {
		m.id = 100_000 + rand.N(900_000)
		path, params := v.node+"/qemu", pve.Params{"name": s.tag(), "description": s.text(strconv.Itoa(m.id))}
		if m.template != nil {
			path, params["newid"], params["full"] = v.vm(m.template.id)+"/clone", m.id, false
		} else {
			maps.Copy(params, s.build)
			params["vmid"] = m.id
		}
		err := v.api.Task(ctx, http.MethodPost, path, params)
		if err != nil && m.template != nil {
			err = fmt.Errorf("cloning the template %d: %w", m.template.id, err)
		}
		if !pve.Exists(err) {
			return err
		}
		// It may be our own, from a request whose reply was lost.
		if c, err := m.unlocked(ctx); err != nil && !pve.Missing(err) || s.owns(c, m.id) {
			return err
		}
	}
	return errors.New("found no free VM id")
}

// unlocked returns the VM's config once no task is at work on it.
func (m *machine) unlocked(ctx context.Context) (config, error) {
	for begun := time.Now(); ; {
		if c, err := m.server.config(ctx, m.id); err != nil || c["lock"] == nil {
			return c, err
		} else if !pve.Pause(ctx, begun) {
			return nil, context.Cause(ctx)
		}
	}
}

var (
	nicKey       = regexp.MustCompile(`^net(\d+)$`)
	firewallFlag = regexp.MustCompile(`,firewall=\d`)
	notInName    = regexp.MustCompile(`[^a-zA-Z0-9]+`)
)

// configure gives the VM its hardware. The tags of its template go: the Proxmox
// plugin for Inspect destroys every VM that is tagged "inspect".
func (m *machine) configure(ctx context.Context) error {
	v, s, from := m.server, m.sandbox, m.box.Machine
	c, err := v.config(ctx, m.id)
	if err != nil {
		return err
	}
	params := pve.Params{
		"tags": ownTag + ";" + s.tag(), "memory": strconv.FormatInt(m.size.memory>>20, 10), "cores": m.size.cpus, "sockets": 1,
		"agent": "enabled=0", "onboot": false, "protection": false,
	}
	if name := strings.Trim(notInName.ReplaceAllString(m.box.Name, "-"), "-"); name != "" {
		params["name"] = name
	}
	for key, value := range map[string]string{"ostype": from.OS, "cpu": from.CPU} {
		if value != "" {
			params[key] = value
		}
	}
	if from.UEFI {
		if params["bios"] = "ovmf"; c["efidisk0"] == nil {
			params["efidisk0"] = v.ImageStorage + ":1,efitype=4m,pre-enrolled-keys=0"
		}
	}
	if !from.NoAgent {
		if m.agent, err = m.newAgent(ctx, c); err != nil {
			return err
		}
		params["agent"], params[m.agent.drive] = "enabled=1", m.agent.firstDisc()+",media=cdrom"
	}
	for _, n := range m.nics {
		params["net"+strconv.Itoa(n.index)] = n.setting()
	}
	var unwanted []string
	for _, key := range slices.Sorted(maps.Keys(c)) {
		switch number := nicKey.FindStringSubmatch(key); {
		case number != nil && m.keepsNICs:
			index, _ := strconv.Atoi(number[1])
			params[key] = firewallFlag.ReplaceAllString(c.text(key), "") + ",firewall=1"
			m.nics = append(m.nics, &nic{machine: m, index: index, segment: &segment{Network: spec.Network{Open: true}, existing: true}})
		case number != nil, key == "vcpus", key == "balloon":
			unwanted = append(unwanted, key)
		}
	}
	// Apart, so that the address of an old NIC is given back before a new one takes its name.
	if unwanted != nil {
		if err := m.set(ctx, pve.Params{"delete": strings.Join(unwanted, ",")}); err != nil {
			return err
		}
	}
	return m.set(ctx, params)
}

func (m *machine) set(ctx context.Context, params pve.Params) error {
	return m.server.api.Task(ctx, http.MethodPost, m.path()+"/config", params)
}

// powerOn starts the VM.
func (m *machine) powerOn(ctx context.Context) error {
	m.started = m.server.api.Now()
	for begun := time.Now(); ; {
		whole, cancel := context.WithTimeout(m.sandbox.life, stepTime)
		err := m.server.api.Task(whole, http.MethodPost, m.path()+"/status/start", nil)
		if cancel(); err == nil || pve.Says(err, "already running") {
			return nil
		}
		// The node may not have made the bridge yet, if it is busy with the reloads of other runs.
		if !pve.Says(err, "bridge") || time.Since(begun) > 30*time.Second || !pve.Sleep(ctx, time.Second) {
			return fmt.Errorf("starting VM %d: %w", m.id, explain(err))
		}
	}
}

// boot starts the VM and, if it has an agent, puts one of our programs there.
func (m *machine) boot(ctx context.Context, program string) error {
	if err := m.powerOn(ctx); err != nil || m.agent == nil {
		return err
	} else if err := m.agent.await(ctx, m.server.settings.BootTime); err != nil {
		return err
	}
	return m.agent.install(ctx, program)
}

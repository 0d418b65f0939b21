package proxmox

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"paddock"
	"paddock/backend/proxmox/internal/pve"
	"paddock/spec"
)

// blame says whose fault an error is.
func blame(err error) string {
	if _, fault := errors.AsType[*paddock.FaultError](err); fault {
		return "ours"
	} else if _, inside := errors.AsType[*paddock.UnavailableError](err); inside {
		return "the agent's"
	} else if _, bad := errors.AsType[*spec.Error](err); bad {
		return "the user's"
	}
	return fmt.Sprint(err)
}

// failsCleanly runs alone, so that it can see a zone that is left.
func (r *rig) failsCleanly(s *spec.Spec, whose string, words ...string) {
	r.Helper()
	before := zones(r.T)
	_, err := r.try(s)
	says(r.T, err, words...)
	want(r.T, "whose fault", blame(err), whose)
	r.holdsOnlyItsLease(before)
}

func (r *rig) holdsOnlyItsLease(zonesBefore string) {
	r.Helper()
	for line := range strings.Lines(held(r.T, r.run.ID())) {
		if !strings.HasPrefix(line, "/pools") {
			r.Errorf("left behind: %s", line)
		}
	}
	want(r.T, "zones", zones(r.T), zonesBefore)
}

func TestFailedStarts(t *testing.T) {
	t.Run("a failed clone", func(t *testing.T) {
		r := onStandIn(t, Options{})
		s := machineOn(openNetwork)
		s.Boxes = append(s.Boxes, s.Boxes[0])
		s.Boxes[1].Name = "second"
		tellStandIn(t, "fail", pve.Params{"task": "qmclone", "match": r.run.ID(), "message": "clone failed: the base volume is damaged"})
		r.failsCleanly(s, "ours", "cloning the template", "the base volume is damaged")
	})
	t.Run("a full disk", func(t *testing.T) {
		t.Setenv("PROXMOX_IMAGE_STORAGE", "full")
		s := machineOn(openNetwork)
		s.Boxes[0].Machine = &spec.Machine{Template: labMachine.Template, UEFI: true}
		onStandIn(t, Options{}).failsCleanly(s, "ours", "a storage is full", "PROXMOX_IMAGE_STORAGE")
	})
	t.Run("a wrong password", func(t *testing.T) {
		needServer(t)
		operator()
		t.Setenv("PROXMOX_PASSWORD", "not-the-password")
		t.Setenv("PADDOCK_PROXMOX_TOKEN", "")
		r := newRig(t, Options{})
		r.failsCleanly(machineOn(), "ours", "refused the password of")
		_, err := r.try(machineOn())
		want(t, "the secret is shown", strings.Contains(err.Error(), "not-the-password"), false)
	})
	t.Run("a guest without an agent", func(t *testing.T) {
		s := machineOn(openNetwork)
		s.Boxes[0].Machine = &spec.Machine{Template: "paddock-mute"}
		r := onStandIn(t, Options{BootTime: 3 * time.Second})
		r.failsCleanly(s, "ours", "the guest agent did not answer", "qemu-guest-agent")
		s.Boxes[0].Machine.NoAgent = true
		_, err := r.exec(r.open(s), "true")
		says(t, err, "has no guest agent")
	})
	t.Run("the firewall is off", func(t *testing.T) {
		r := onStandIn(t, Options{})
		ask[any](t, http.MethodPut, "/cluster/firewall/options", pve.Params{"enable": 0})
		defer ask[any](t, http.MethodPut, "/cluster/firewall/options", pve.Params{"enable": 1})
		r.failsCleanly(machineOn(openNetwork), "ours", "datacenter firewall is off", "--enable 1")
	})
	t.Run("the operator has changes pending", func(t *testing.T) {
		r := onStandIn(t, Options{})
		ask[any](t, http.MethodPost, "/cluster/sdn/zones", pve.Params{"type": "simple", "zone": "draft"})
		defer ask[any](t, http.MethodDelete, "/cluster/sdn/zones/draft", nil)
		r.failsCleanly(machineOn(openNetwork), "ours", "the SDN zone draft has changes that are not applied")
	})
	t.Run("too large for the server", func(t *testing.T) {
		s := machineOn()
		s.Boxes[0].Limits.Memory = 1 << 50
		newRig(t, Options{}).failsCleanly(s, "the user's", "the sandbox needs 1PiB")
	})
	t.Run("cancelled during the clone", func(t *testing.T) {
		r, before := newRig(t, Options{}), zones(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r.intercept(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			if strings.HasSuffix(request.URL.Path, "/clone") {
				cancel()
			}
			return next.RoundTrip(request)
		})
		_, err := r.run.Open(ctx, machineOn(openNetwork), paddock.OpenOptions{})
		want(t, "cancelled", errors.Is(err, context.Canceled), true)
		r.holdsOnlyItsLease(before)
	})
}

func TestCredentials(t *testing.T) {
	r := onStandIn(t, Options{})
	tellStandIn(t, "settings", pve.Params{"ticket_seconds": 1})
	defer tellStandIn(t, "settings", pve.Params{"ticket_seconds": 7200})
	logins := 0
	r.intercept(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if strings.HasSuffix(request.URL.Path, "/ticket") {
			logins++
		}
		return next.RoundTrip(request)
	})
	r.until(func() bool {
		_, err := r.server.list(t.Context())
		must(t, err)
		return logins == 2
	})
	t.Setenv("PROXMOX_PASSWORD", "")
	for token, problem := range map[string]string{os.Getenv("PADDOCK_LAB_PROXMOX_TOKEN"): "<nil>", "root@pam!lab=wrong": "refused the API token root@pam!lab;"} {
		t.Setenv("PADDOCK_PROXMOX_TOKEN", token)
		says(t, newRig(t, Options{}).run.Prepare(t.Context(), machineOn(), paddock.OpenOptions{}), problem)
	}
}

func TestWhoseFault(t *testing.T) {
	t.Parallel()
	stop := func(r *rig, m *machine) { must(r, operator().stop(r.Context(), m.id)) }
	for name, c := range map[string]struct {
		allow        []string
		harm         func(*rig, *paddock.Sandbox)
		whose, words string
	}{
		"powered off inside":   {nil, func(r *rig, s *paddock.Sandbox) { _, _ = r.exec(s, "echo o >/proc/sysrq-trigger; sleep 987") }, "the agent's", "shut down"},
		"stopped from outside": {nil, func(r *rig, s *paddock.Sandbox) { stop(r, r.inner(s).machines[0]) }, "ours", "stopped from outside"},
		"the gateway is lost":  {[]string{"allowed.test"}, func(r *rig, s *paddock.Sandbox) { stop(r, r.inner(s).gateway) }, "ours", "gateway was lost"},
		"the agent is stopped": {nil, func(r *rig, s *paddock.Sandbox) {
			r.settings.silenceTime = 5 * time.Second
			_, _ = r.exec(s, "pkill -STOP qemu-ga")
		}, "the agent's", "helper process"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, from := newRig(t, Options{}), machineOn()
			from.Allow = c.allow
			s := r.open(from)
			c.harm(r, s)
			_, err := r.exec(s, "sleep 987")
			says(t, err, c.words)
			want(t, "whose fault", blame(err), c.whose)
		})
	}
}

func TestAReboot(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	s := r.open(machineOn())
	_, err := r.exec(s, "echo x >>/count; sync; echo b >/proc/sysrq-trigger; sleep 987")
	want(t, "whose fault", blame(err), "the agent's")
	want(t, "runs", r.sh(s, "wc -l </count"), "1")
	r.roundTrip(s, discInput/2)
}

func TestARefusedRemoval(t *testing.T) {
	t.Parallel()
	r := onStandIn(t, Options{})
	from := machineOn()
	from.Boxes[0].Machine = &spec.Machine{Template: labMachine.Template, NoAgent: true}
	s := r.open(from)
	id := r.inner(s).machines[0].id
	tellStandIn(t, "fail", pve.Params{"task": "qmdestroy", "match": fmt.Sprint(id), "message": "storage 'old' does not exist"})
	says(t, s.Close(), fmt.Sprint("VM ", id), "storage 'old' does not exist")
	must(t, s.Close())
}

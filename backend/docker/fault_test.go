package docker

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"paddock"
	"paddock/backend"
	"paddock/spec"
)

const idleBox = "services: {default: {image: paddock-lab, init: true, network_mode: none, command: sh -c 'echo last words; exec sleep infinity'}}"

func try(t *testing.T, s *paddock.Sandbox, script string) error {
	_, err := s.Default().Exec(t.Context(), paddock.Command{Args: []string{"bash", "-c", script}})
	return err
}

func isFault(err error) bool {
	_, fault := errors.AsType[*paddock.FaultError](err)
	return fault
}

func TestWhoEndedTheContainer(t *testing.T) {
	run := newRun(t, Options{})
	s := open(t, run, load(t, "c.yaml", idleBox))
	cli(t, nil, "stop", s.Info().Boxes[0].Container)
	err := try(t, s, "true")
	if stopped, _ := errors.AsType[*paddock.UnavailableError](err); !isFault(err) || stopped == nil || stopped.Logs != "| last words" {
		t.Errorf("stopped from outside: %v", err)
	}
	says(t, err, "code 143")

	s = open(t, run, load(t, "c.yaml", idleBox))
	cli(t, nil, "rm", "--force", s.Info().Boxes[0].Container)
	if err := try(t, s, "true"); !isFault(err) {
		t.Errorf("removed from outside: %v", err)
	}

	// The control: the same signal and code, from within.
	err = try(t, open(t, run, load(t, "c.yaml", idleBox)), "kill 1; sleep 60")
	if says(t, err, "code 143"); isFault(err) {
		t.Errorf("ended from within: %v", err)
	}
}

// gVisor may end the box then, which is still the agent's doing.
func TestKillingGuestsUnderGVisorIsNoFault(t *testing.T) {
	s := open(t, newRun(t, Options{}), boxWith(t, "runtime: runsc"))
	for range 8 {
		err := try(t, s, "for i in {1..20}; do sleep 60 & done; kill -KILL $PPID 0")
		if _, unavailable := errors.AsType[*paddock.UnavailableError](err); !unavailable || isFault(err) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestALostGatewayClosesTheNetworkAndIsAFault(t *testing.T) {
	run, gated := newRun(t, Options{}), spec.ForImage("paddock-lab")
	gated.Allow = []string{"allowed.test"}
	s := open(t, run, gated)
	// Through the engine, since Paddock runs nothing more in such a sandbox.
	fetch := func() string {
		return cli(t, nil, "exec", s.Info().Boxes[0].Container, "sh", "-c",
			"curl -s -m 2 allowed.test || curl -s -m 2 "+os.Getenv("PADDOCK_LAB_OUTSIDE")+" || echo closed")
	}
	want(t, "before", fetch(), "hello from allowed.test")
	cli(t, nil, "kill", cli(t, nil, "ps", "-q", "--filter=label="+runLabel+"="+run.ID(), "--filter=name=gateway"))
	want(t, "after", fetch(), "closed")
	err := try(t, s, "true")
	if says(t, err, "the gateway was lost"); !isFault(err) {
		t.Errorf("not a fault: %v", err)
	}
	if info, err := s.Network(t.Context(), 0); err != nil || info.Fault == "" || len(info.Events) == 0 {
		t.Errorf("the network afterwards: %+v, %v", info, err)
	}
	want(t, "the next sample", sh(t, open(t, run, gated).Default(), "curl -s allowed.test"), "hello from allowed.test")
}

func TestOutOfMemoryIsNotHiddenByARestart(t *testing.T) {
	s := open(t, newRun(t, Options{}), load(t, "c.yaml", `
services:
  default:
    image: paddock-lab
    network_mode: none
    mem_limit: 64m
    memswap_limit: 64m
    restart: always
    command: bash -c 'until [ -e /tmp/mark ]; do sleep 0.1; done; exec python3 -c "b = bytes(range(200)) * 2**20"'`))
	says(t, try(t, s, "touch /tmp/mark; sleep 60"), "out of memory")
	_, err := s.Default().ReadFile(t.Context(), "/tmp/mark", paddock.ReadOptions{})
	if says(t, err, "out of memory"); isFault(err) {
		t.Errorf("blamed on us: %v", err)
	}
}

func TestABriefOutageCostsNothing(t *testing.T) {
	p := newEngineProxy(t, nil)
	b := open(t, newRun(t, Options{Host: p.host}), load(t, "c.yaml", idleBox)).Default()
	time.AfterFunc(500*time.Millisecond, func() {
		p.on("", func() bool { return false })
		p.cut()
		time.Sleep(2 * time.Second)
		p.before.Store(nil)
	})
	want(t, "result", sh(t, b, "echo x >>/tmp/n; sleep 2; echo done; wc -l </tmp/n"), "done\n1")
}

func TestALongOutageIsAFault(t *testing.T) {
	t.Parallel()
	p := newEngineProxy(t, nil)
	s := open(t, newRun(t, Options{Host: p.host}), load(t, "c.yaml", idleBox))
	p.on("", func() bool { return false })
	p.cut()
	if err := try(t, s, "true"); !isFault(err) {
		t.Errorf("got %v", err)
	}
	p.before.Store(nil)
}

func TestAnEngineThatNeverAnswersIsAFault(t *testing.T) {
	t.Parallel()
	p := newEngineProxy(t, nil)
	s := open(t, newRun(t, Options{Host: p.host}), load(t, "c.yaml", idleBox))
	p.on("/start ", func() bool {
		<-t.Context().Done()
		return false
	})
	p.cut()
	if err := s.Default().WriteFile(t.Context(), "/tmp/file", strings.NewReader("x"), paddock.WriteOptions{}); !isFault(err) {
		t.Errorf("got %v", err)
	}
}

const twoServices = `
services:
  default: {image: paddock-lab, init: true, command: sleep infinity, volumes: ["shared:/shared"]}
  other: {image: paddock-lab, init: true, command: sleep infinity}
networks: {default: {internal: true}}
volumes: {shared: }`

func TestCancellingDuringACreateLeavesNothing(t *testing.T) {
	p := newEngineProxy(t, nil)
	run := newRun(t, Options{Host: p.host})
	must(t, open(t, run, load(t, "c.yaml", twoServices)).Close())
	before := onEngine(t, run.ID())
	for _, call := range []string{"/networks/create", "/volumes/create", "/containers/create", "/start "} {
		ctx, cancel := context.WithCancel(t.Context())
		p.on(call, func() bool {
			cancel()
			time.Sleep(300 * time.Millisecond)
			return true
		})
		if _, err := run.Open(ctx, load(t, "c.yaml", twoServices), paddock.OpenOptions{}); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", call, err)
		}
		want(t, "after cancelling "+call, onEngine(t, run.ID()), before)
	}
}

func TestARefusedRemovalIsLeftToCleanup(t *testing.T) {
	p, options := newEngineProxy(t, nil), paddock.Options{StateDir: t.TempDir()}
	neighbour := open(t, newRun(t, Options{}), load(t, "c.yaml", idleBox))
	options.Backends = []backend.Backend{New(Options{Host: p.host})}
	run, err := paddock.NewRun(options)
	must(t, err)
	s := open(t, run, load(t, "c.yaml", idleBox))
	lookalike := cli(t, nil, "create", "--name", s.Info().Boxes[0].Container+"-2", labImage)
	p.on("DELETE ", func() bool { return false })
	says(t, run.Close(), s.ID())
	p.before.Store(nil)

	// From a shell that points at no engine at all.
	options.Backends = []backend.Backend{New(Options{Host: "unix:///nowhere"})}
	removed, err := paddock.Cleanup(t.Context(), options)
	if err != nil || len(removed) != 1 || onEngine(t, run.ID()) != "" {
		t.Errorf("cleanup removed %v, with error %v", removed, err)
	}
	must(t, try(t, neighbour, "true"))
	cli(t, nil, "rm", lookalike)
}

func TestAHelperServiceMayRestartUntilItWorks(t *testing.T) {
	s := open(t, newRun(t, Options{}), load(t, "c.yaml", `
services:
  default: {image: paddock-lab, network_mode: none, command: sleep infinity}
  flaky:
    image: paddock-lab
    network_mode: none
    restart: on-failure
    command: bash -c 'echo x >>/tries; [ $$(wc -l </tries) = 3 ] && exec sleep infinity'
    healthcheck: {test: test $$(wc -l </tries) = 3, start_period: 1m}`))
	want(t, "tries", sh(t, s.Box("flaky"), "wc -l </tries"), "3")
}

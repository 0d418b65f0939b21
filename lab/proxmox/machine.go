package main

import (
	"bytes"
	"fmt"
	"log"
	"maps"
	"net"
	"os"
	"syscall"
	"time"
)

// machine is a running QEMU.
type machine struct {
	hardware config // what it runs with, which the VM's config may be ahead of
	process  *os.Process
	began    time.Time
	monitor  *monitor
	agent    *agent
	ended    chan struct{}
}

// socketPair returns a connection and the end of it that QEMU inherits.
func socketPair() (net.Conn, *os.File) {
	ends := must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
	ours := os.NewFile(uintptr(ends[0]), "socket")
	defer ours.Close()
	return must(net.FileConn(ours)), os.NewFile(uintptr(ends[1]), "socket")
}

// boot starts the machine, from a snapshot's memory if one is named.
func (v *vm) boot(hardware config, snapshot string) error {
	m := &machine{hardware: maps.Clone(hardware), began: time.Now(), ended: make(chan struct{})}
	if cpus := m.hardware.cpus(); cpus > settings.cpus {
		return failure("MAX %d vcpus allowed per VM on this node", settings.cpus)
	}
	args, err := arguments(v.id, m.hardware)
	if err != nil {
		return err
	}
	if snapshot != "" {
		args = append(args, "-loadvm", snapshot)
	}
	monitorConn, monitorEnd := socketPair()
	agentConn, agentEnd := socketPair()
	m.agent = newAgent(v.id, agentConn)
	m.monitor = newMonitor(v.id, monitorConn, func() { m.agent.wedged.Store(false) })

	var output bytes.Buffer
	qemu := command("qemu-system-x86_64", args...)
	qemu.ExtraFiles, qemu.Stderr = []*os.File{monitorEnd, agentEnd}, &output
	err = qemu.Start()
	monitorEnd.Close()
	agentEnd.Close()
	if err != nil {
		return err
	}
	m.process, v.machine = qemu.Process, m
	go func() {
		if err := qemu.Wait(); err != nil {
			log.Printf("VM %d: %v: %s", v.id, err, &output)
		}
		monitorConn.Close()
		agentConn.Close()
		world.Lock()
		defer world.Unlock()
		for key := range m.hardware.nics() {
			unplug(v.id, key)
		}
		v.machine = nil
		os.Remove(consoleFile(v.id))
		close(m.ended)
	}()

	if err := v.connect(m); err != nil {
		v.halt()
		return failure("start failed: %v %s", err, bytes.TrimSpace(output.Bytes()))
	}
	return nil
}

// connect plugs a paused machine in and lets it run.
func (v *vm) connect(m *machine) error {
	if err := m.order("qmp_capabilities", nil); err != nil {
		return err
	}
	for key, n := range m.hardware.nics() {
		v.lease(n, v.config["name"])
		if err := plug(v.id, key, n); err != nil {
			return err
		}
	}
	return m.order("cont", nil)
}

// order runs a command of the monitor's, with the world unlocked meanwhile.
func (m *machine) order(name string, args object) error {
	return slowly(func() error {
		_, err := m.monitor.call(name, args)
		return err
	})
}

// halt pulls the plug, and waits for QEMU to end.
func (v *vm) halt() {
	m := v.machine
	if m == nil {
		return
	}
	_ = slowly(func() error {
		_ = m.process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(30*time.Second, func() { _ = m.process.Kill() }).Stop()
		<-m.ended
		return nil
	})
}

func consoleFile(id int) string { return fmt.Sprintf("console-%d.log", id) }

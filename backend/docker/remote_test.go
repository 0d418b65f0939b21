package docker

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"paddock"
)

const withMounts = `
x-inspect_docker_sandbox: {unsafe_allow_writable_host_mounts: true}
services:
  default: {image: paddock-lab, command: sleep infinity, network_mode: none, volumes: ["./data:/data:%s"]}`

func TestBindMounts(t *testing.T) {
	t.Parallel()
	remote := newRun(t, Options{Host: newEngineProxy(t, nil).host})
	local := newRun(t, Options{})
	s := load(t, "c.yaml", fmt.Sprintf(withMounts, "ro"), "data/sub/file", "before")
	copied := open(t, remote, s).Default()
	mounted := open(t, local, s).Default()
	must(t, os.WriteFile(s.Boxes[0].Mounts[0].Source+"/sub/file", []byte("after"), 0o644))
	const probe = "cat /data/sub/file; touch /data/new 2>/dev/null && echo writable"
	want(t, "remote", sh(t, copied, probe), "before")
	want(t, "local", sh(t, mounted, probe), "after")

	s = load(t, "c.yaml", fmt.Sprintf(withMounts, "rw"))
	says(t, remote.Prepare(t.Context(), s, paddock.OpenOptions{}), "is remote")
	sandbox := open(t, local, s)
	sh(t, sandbox.Default(), "echo written >/data/file")
	written, err := os.ReadFile(s.Boxes[0].Mounts[0].Source + "/file")
	must(t, err)
	want(t, "on the host", string(written), "written\n")
	want(t, "profile", sandbox.Info().Profile, "T0.H0.N0")
}

func TestFindsTheEngineAsDockerDoes(t *testing.T) {
	inLab(t)
	dir := t.TempDir()
	file := func(name string) string { return filepath.Join(dir, name) }
	must(t, exec.Command("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes",
		"-subj", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", file("key.pem"), "-out", file("cert.pem")).Run())
	must(t, os.Link(file("cert.pem"), file("ca.pem")))
	pair, err := tls.LoadX509KeyPair(file("cert.pem"), file("key.pem"))
	must(t, err)
	clients := x509.NewCertPool()
	clients.AddCert(pair.Leaf)
	secure := newEngineProxy(t, func(l net.Listener) net.Listener {
		config := &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert}
		return tls.NewListener(l, config)
	})
	// A stand-in for ssh that runs the remote command, "docker system dial-stdio", here.
	must(t, os.WriteFile(file("ssh"), []byte("#!/bin/bash\nDOCKER_HOST="+os.Getenv("DOCKER_HOST")+` exec sh -c "${*: -1}"`), 0o755))
	t.Setenv("DOCKER_CONFIG", file("config"))
	endpoint := fmt.Sprintf("host=%s,ca=%s,cert=%s,key=%s", secure.host, file("ca.pem"), file("cert.pem"), file("key.pem"))
	cli(t, nil, "--config", file("config"), "context", "create", "secure", "--docker", endpoint)

	for name, env := range map[string]map[string]string{
		"TLS":             {"DOCKER_HOST": secure.host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": dir},
		"named context":   {"DOCKER_HOST": "", "DOCKER_CONTEXT": "secure"},
		"current context": {"DOCKER_HOST": ""},
		"ssh":             {"DOCKER_HOST": "ssh://user@engine.test", "PATH": dir + ":" + os.Getenv("PATH")},
	} {
		t.Run(name, func(t *testing.T) {
			for name, value := range env {
				t.Setenv(name, value)
			}
			if name == "current context" {
				must(t, os.WriteFile(file("config/config.json"), []byte(`{"currentContext": "secure"}`), 0o600))
			}
			s := open(t, newRun(t, Options{}), load(t, "c.yaml", idleBox))
			want(t, "result", sh(t, s.Default(), "echo reached"), "reached")
		})
	}

	t.Setenv("DOCKER_HOST", secure.host)
	t.Setenv("DOCKER_TLS_VERIFY", "1")
	says(t, New(Options{}).Available(t.Context()), "no Docker engine answers")
	t.Setenv("DOCKER_HOST", "")
	t.Setenv("DOCKER_CONTEXT", "missing")
	says(t, New(Options{}).Available(t.Context()), `no Docker context "missing"`)
}

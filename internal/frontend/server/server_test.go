//go:build linux

package server

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers/legacy"

	"paddock"
	"paddock/backend"
	"paddock/backend/embedded"
	"paddock/internal/frontend/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func description(t *testing.T) *openapi3.T {
	doc, err := openapi3.NewLoader().LoadFromData(api.OpenAPI)
	must(t, err)
	must(t, doc.Validate(t.Context()))
	return doc
}

func TestEveryRouteIsDescribed(t *testing.T) {
	var described []string
	for path, item := range description(t).Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	slices.Sort(described)
	if served := slices.Sorted(maps.Keys(new(Server).routes())); !slices.Equal(served, described) {
		t.Errorf("served:    %q\ndescribed: %q", served, described)
	}
}

func TestResponsesFollowTheDescription(t *testing.T) {
	dir := t.TempDir()
	run, err := paddock.NewRun(paddock.Options{Backends: []backend.Backend{embedded.New(embedded.Options{CacheDir: dir})}, StateDir: dir})
	must(t, err)
	s, socket := New(run), filepath.Join(dir, "s")
	defer s.Close()
	must(t, s.Listen(t.Context(), socket))
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is open to others: %v, %v", info.Mode(), err)
	}
	router, err := legacy.NewRouter(description(t))
	must(t, err)
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}}
	call := func(method, path, body string, status int, holds string) []byte {
		t.Helper()
		request, err := http.NewRequest(method, "http://paddock"+path, strings.NewReader(body))
		must(t, err)
		response, err := client.Do(request)
		must(t, err)
		defer response.Body.Close()
		got, err := io.ReadAll(response.Body)
		must(t, err)
		if response.StatusCode != status || !bytes.Contains(got, []byte(holds)) {
			t.Fatalf("%s %s: %d %s; want %d and %q", method, path, response.StatusCode, got, status, holds)
		}
		route, parameters, err := router.FindRoute(request)
		must(t, err)
		must(t, openapi3filter.ValidateResponse(t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: request, Route: route, PathParams: parameters},
			Status:                 status, Header: response.Header, Body: io.NopCloser(bytes.NewReader(got)),
			Options: &openapi3filter.Options{IncludeResponseStatus: true},
		}))
		return got
	}

	const host = `{"image": "localhost/paddock-host", "backend": "embedded"}`
	call("POST", "/v1/prepare", host, 200, "{}")
	call("POST", "/v1/sandboxes", `{"imag": "x"}`, 400, "imag")
	call("POST", "/v1/sandboxes", `{"file": "relative.yaml"}`, 400, "dir")
	call("POST", "/v1/sandboxes", `{"file": "/missing.yaml"}`, 400, `"spec"`)
	call("POST", "/v1/sandboxes", `{"proxmox": "{}", "image": "x"}`, 400, "exactly one")
	call("POST", "/v1/prepare", `{"proxmox": "vms_config: []", "dir": "/"}`, 400, "proxmox config:1: vms_config: no VM")
	call("POST", "/v1/prepare", `{"proxmox": "{}", "dir": "/", "backend": "embedded"}`, 400, "only the proxmox backend")
	var kept, other paddock.Info
	must(t, json.Unmarshal(call("POST", "/v1/sandboxes", host, 200, "T0.H1.N2"), &kept))
	must(t, json.Unmarshal(call("POST", "/v1/sandboxes", host, 200, "T0.H1.N2"), &other))

	box := api.BoxPath(kept.ID, "default")
	call("PUT", box+"/file?path=/tmp/%ff", "\x00\xfe raw", 204, "")
	call("GET", box+"/file?path=/tmp/%ff", "", 200, "\x00\xfe raw")
	call("GET", box+"/file?path=/tmp/%ff&limit=2", "", 422, "too_large")
	call("GET", box+"/file?path=/none", "", 422, "ENOENT")
	call("GET", box+"/tree?path=/tmp", "", 200, "raw")
	call("POST", box+"/exec", `{"args": ["wc", "-c", {"base64": "L3RtcC//"}]}`, 200, `"stdout":"6 /tmp/`)
	call("POST", box+"/exec", `{"args": ["cat"], "stdin": "aGk="}`, 200, `"stdout":"hi"`)
	call("POST", box+"/exec", `{"args": ["sleep", "9"], "timeout": 0.1}`, 422, `"timeout"`)
	call("POST", box+"/exec", `{"args": []}`, 400, "empty")
	call("GET", api.BoxPath(kept.ID, "other")+"/logs", "", 404, "no box")
	for _, action := range []string{"/snapshot", "/restore"} {
		call("POST", box+action+"?name=first", "", 400, "is a container")
		call("POST", api.SandboxPath(kept.ID)+action+"?name=1", "", 400, "cannot name a snapshot")
		call("POST", api.BoxPath(kept.ID, "other")+action+"?name=first", "", 404, "no box")
		call("POST", api.SandboxPath("other")+action+"?name=first", "", 404, "no sandbox")
	}

	var limited paddock.Info
	must(t, json.Unmarshal(call("POST", "/v1/sandboxes", `{"image": "localhost/paddock-host", "tools": ["look"]}`, 200, `"tools":["look"]`), &limited))
	call("POST", api.BoxPath(limited.ID, "default")+"/exec", `{"args": ["true"]}`, 403, `"forbidden"`)
	call("POST", api.BoxPath(limited.ID, "default")+"/exec", `{"args": ["true"], "trusted": true}`, 200, `"exit_code":0`)
	call("POST", api.SandboxPath(limited.ID)+"/tools", `{"name": "bash", "verdict": "rejected"}`, 204, "")
	call("POST", api.SandboxPath(limited.ID)+"/tools", `{"name": "bash", "verdict": "outside"}`, 400, "provider")
	call("GET", "/v1/audit", "", 200, ".jsonl")
	call("POST", "/v1/verify", `{"image": "localhost/paddock-host", "profile": "H3"}`, 400, "no more than H1")
	if os.Getenv("PADDOCK_LAB_IMAGE") != "" { // the probes aim at this machine's own addresses
		call("POST", "/v1/verify", host, 200, `"verified":"T0.H1.N2"`)
	}

	var gated paddock.Info
	must(t, json.Unmarshal(call("POST", "/v1/sandboxes", `{"image": "localhost/paddock-host", "allow": []}`, 200, `"gated":true`), &gated))
	network := api.SandboxPath(gated.ID) + "/network"
	call("POST", network, `{"allow": ["Allowed.test"]}`, 200, `"default":["allowed.test"]`)
	call("POST", api.BoxPath(gated.ID, "default")+"/exec", `{"args": ["getent", "hosts", "other.test"]}`, 200, `"exit_code":2`)
	call("GET", network+"?after=1", "", 200, `"fix":"other.test"`)
	call("POST", network, `{}`, 400, "either allow")
	call("POST", network, `{"allow": [], "boxes": ["absent"]}`, 400, "no box")
	call("POST", api.SandboxPath(kept.ID)+"/keep", "", 200, `"kept":true`)
	call("POST", "/v1/release", "", 200, kept.ID)
	call("GET", api.SandboxPath(other.ID), "", 404, "not_found")
	call("POST", "/v1/sandboxes", host, 400, "released")
	select {
	case <-s.Idle():
		t.Error("idle while it keeps a sandbox")
	default:
	}
	call("DELETE", api.SandboxPath(kept.ID), "", 204, "")
	call("GET", "/v1/sandboxes", "", 200, "[]")
	<-s.Idle()
}

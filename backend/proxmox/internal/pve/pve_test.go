package pve

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const secret = "hunter2hunter2"

// serve answers each request with the next reply, which is a status and a body.
func serve(t *testing.T, change func(*Config), replies ...string) *Client {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(replies) == 0 || r.Header.Get("X-Proxy") != "let-me-through" || r.Header.Get("Accept-Encoding") != "" {
			t.Errorf("unexpected: %s %s %v", r.Method, r.URL, r.Header)
			return
		}
		var status int
		_, _ = fmt.Sscan(replies[0], &status)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		fmt.Fprint(w, replies[0][4:])
		replies = replies[1:]
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	config := Config{
		Address: server.Listener.Addr().String(), Token: "root@pam!ci=" + secret, Headers: map[string]string{"X-Proxy": "let-me-through"},
		Fingerprint: fmt.Sprintf("%x", sha256.Sum256(server.Certificate().Raw)), Patience: time.Minute,
	}
	if change != nil {
		change(&config)
	}
	c, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTasks(t *testing.T) {
	const started, running = `200 {"data": "UPID:pve:1:2:3:qmclone:100:root@pam:"}`, `200 {"data": {"status": "running"}}`
	ended := func(result string) string {
		return `200 {"data": {"status": "stopped", "exitstatus": "` + result + `"}}`
	}
	const taskLog = `200 {"data": [{"t": "no room"}, {"t": "TASK ERROR: failed"}]}`
	login := func(c *Config) { c.Token, c.User, c.Password = "", "root@pam", secret }
	const ticket = `200 {"data": {"ticket": "t", "CSRFPreventionToken": "c"}}`
	for name, c := range map[string]struct {
		change  func(*Config)
		replies []string
		want    string
	}{
		"success":                  {nil, []string{started, running, "596 ", ended("OK")}, "<nil>"},
		"warnings":                 {nil, []string{started, ended("WARNINGS: 1")}, "<nil>"},
		"failure":                  {nil, []string{started, ended("failed"), taskLog}, "Proxmox says: failed; no room"},
		"a lock is waited out":     {nil, []string{`500 {"message": "VM is locked (clone)"}`, started, ended("can't lock file"), taskLog, started, ended("OK")}, "<nil>"},
		"a refusal is not retried": {nil, []string{`400 {"message": "bad", "errors": {"name": "no \u001b[2J"}}`}, `Proxmox says: bad name: no \x1b[2J`},
		"an echoed secret":         {nil, []string{`403 {"message": "` + secret + ` let-me-through"}`}, "says: *** ***"},
		"a redirect":               {nil, []string{"307 "}, "Temporary Redirect"},
		"not Proxmox":              {nil, []string{"200 <html>"}, "as Proxmox VE would"},
		"a ticket runs out":        {login, []string{ticket, "401 ", ticket, started, ended("OK")}, "<nil>"},
		"a second factor":          {login, []string{`200 {"data": {"ticket": "t", "NeedTFA": 1}}`}, "use an API token"},
		"another certificate":      {func(c *Config) { c.Fingerprint = strings.Repeat("ab", 32) }, nil, "not the pinned one"},
		"an unknown CA":            {func(c *Config) { c.Fingerprint = "" }, nil, "PADDOCK_PROXMOX_FINGERPRINT="},
	} {
		t.Run(name, func(t *testing.T) {
			got := fmt.Sprint(serve(t, c.change, c.replies...).Task(t.Context(), http.MethodPost, "/clone", nil))
			if !strings.Contains(got, c.want) || strings.Contains(got, secret) {
				t.Errorf("got %q, want %q in it", got, c.want)
			}
		})
	}
}

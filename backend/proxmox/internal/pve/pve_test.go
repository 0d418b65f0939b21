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

	"paddock/internal/testing/tier"
)

const secret = "hunter2hunter2"

// serve returns a client of a server that answers each request with the next reply, which is a status and a body.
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
		Address:     server.Listener.Addr().String(),
		Token:       "root@pam!ci=" + secret,
		Headers:     map[string]string{"X-Proxy": "let-me-through"},
		Fingerprint: fmt.Sprintf("%x", sha256.Sum256(server.Certificate().Raw)),
		RetryFor:    time.Minute,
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
	tier.Declare(t, tier.Quick)
	const (
		started = `200 {"data": "UPID:pve:1:2:3:qmclone:100:root@pam:"}`
		running = `200 {"data": {"status": "running"}}`
		taskLog = `200 {"data": [{"t": "no room"}, {"t": "TASK ERROR: failed"}]}`
		ticket  = `200 {"data": {"ticket": "t", "CSRFPreventionToken": "c"}}`
		locked  = `500 {"message": "VM is locked (clone)"}`
		success = "<nil>"
	)
	ended := func(result string) string {
		return `200 {"data": {"status": "stopped", "exitstatus": "` + result + `"}}`
	}
	usePassword := func(c *Config) {
		c.Token = ""
		c.User = "root@pam"
		c.Password = secret
	}
	for name, c := range map[string]struct {
		change  func(*Config)
		replies []string
		want    string
	}{
		"success":  {replies: []string{started, running, "596 ", ended("OK")}, want: success},
		"warnings": {replies: []string{started, ended("WARNINGS: 1")}, want: success},
		"failure":  {replies: []string{started, ended("failed"), taskLog}, want: "Proxmox says: failed; no room"},
		"a lock is waited out": {
			replies: []string{locked, started, ended("can't lock file"), taskLog, started, ended("OK")},
			want:    success,
		},
		"a refusal is not retried": {
			replies: []string{`400 {"message": "bad", "errors": {"name": "no \u001b[2J"}}`},
			want:    `Proxmox says: bad name: no \x1b[2J`,
		},
		"an echoed secret": {replies: []string{`403 {"message": "` + secret + ` let-me-through"}`}, want: "says: *** ***"},
		"a redirect":       {replies: []string{"307 "}, want: "Temporary Redirect"},
		"not Proxmox":      {replies: []string{"200 <html>"}, want: "as Proxmox VE would"},
		"a wrong token":    {replies: []string{"401 "}, want: "refused the API token root@pam!ci;"},
		"a wrong password": {change: usePassword, replies: []string{"401 "}, want: "refused the password of root@pam"},
		"a ticket expires": {change: usePassword, replies: []string{ticket, "401 ", ticket, started, ended("OK")}, want: success},
		"two tickets are refused": {
			change:  usePassword,
			replies: []string{ticket, "401 ", ticket, "401 "},
			want:    "Proxmox says: Unauthorized",
		},
		"a second factor": {
			change:  usePassword,
			replies: []string{`200 {"data": {"ticket": "t", "NeedTFA": 1}}`},
			want:    "use an API token",
		},
		"another certificate": {change: func(c *Config) { c.Fingerprint = strings.Repeat("ab", 32) }, want: "not the pinned one"},
		"an unknown CA":       {change: func(c *Config) { c.Fingerprint = "" }, want: "PADDOCK_PROXMOX_FINGERPRINT="},
	} {
		t.Run(name, func(t *testing.T) {
			err := serve(t, c.change, c.replies...).Task(t.Context(), http.MethodPost, "/clone", nil)
			got := fmt.Sprint(err)
			if !strings.Contains(got, c.want) || strings.Contains(got, secret) {
				t.Errorf("got %q, want %q in it", got, c.want)
			}
		})
	}
}

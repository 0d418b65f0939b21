package pve

import (
	"net/http"
	"strings"
	"testing"
	"unicode"
)

// FuzzRefusal checks that a refusal, which may quote a guest agent, is one short line without the secret.
func FuzzRefusal(f *testing.F) {
	f.Add("500 Agent error: \x1b[2J", []byte("<html>"))
	f.Add("500", []byte(`{"message": "`+secret+`\n\u009b", "errors": {"pid\r": "`+strings.Repeat("x", 5000)+`"}}`))
	c := &Client{config: Config{Token: "root@pam!ci=" + secret}}
	unprintable := func(r rune) bool { return r != '\t' && !unicode.IsPrint(r) }
	f.Fuzz(func(t *testing.T, status string, body []byte) {
		err := c.responseError(&http.Response{StatusCode: http.StatusInternalServerError, Status: status}, body)
		if Status(err) != http.StatusInternalServerError {
			t.Errorf("got the status %d", Status(err))
		}
		text := err.Error()
		if len(text) > 2200 || strings.Contains(text, secret) || strings.ContainsFunc(text, unprintable) {
			t.Errorf("got %q", text)
		}
	})
}

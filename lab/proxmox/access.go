package main

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const rootUser = "root@pam"

type ticket struct {
	issued time.Time
	csrf   string
}

var tickets = map[string]ticket{}

func logIn(r *request) (any, error) {
	user := r.get("username")
	if !strings.Contains(user, "@") {
		user += "@" + r.get("realm")
	}
	if user != rootUser || r.get("password") != *password {
		return nil, statusError(http.StatusUnauthorized, "authentication failure")
	}
	now := time.Now()
	text := fmt.Sprintf("PVE:%s:%08X::%s+/==", user, now.Unix(), rand.Text())
	tickets[text] = ticket{now, fmt.Sprintf("%08X:%s", now.Unix(), rand.Text())}
	return object{"username": user, "ticket": text, "CSRFPreventionToken": tickets[text].csrf}, nil
}

// authenticate returns the name of the user or the token.
func authenticate(r *http.Request) (string, error) {
	if given, ok := strings.CutPrefix(r.Header.Get("Authorization"), "PVEAPIToken="); ok {
		if given != *token {
			return "", statusError(http.StatusUnauthorized, "invalid token value!")
		}
		name, _, _ := strings.Cut(given, "=")
		return name, nil
	}
	cookie, err := r.Cookie("PVEAuthCookie")
	if err != nil {
		return "", statusError(http.StatusUnauthorized, "No ticket")
	}
	text, _ := url.PathUnescape(cookie.Value)
	stateMu.Lock()
	defer stateMu.Unlock()
	t, ok := tickets[text]
	if !ok || time.Since(t.issued) > settings.ticketLife {
		return "", statusError(http.StatusUnauthorized, "permission denied - invalid PVE ticket")
	}
	if r.Method != http.MethodGet && r.Header.Get("CSRFPreventionToken") != t.csrf {
		return "", statusError(http.StatusUnauthorized, "Permission denied - invalid csrf token")
	}
	return rootUser, nil
}

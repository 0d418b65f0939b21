package pve

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"paddock/internal/util/termsafe"
)

// An Error is the server's refusal of a request, or the failure of a task.
type Error struct {
	// Status is the HTTP status, and zero for a task.
	Status int
	// Message is fit to show, although a guest may have written it.
	Message string
}

func (e *Error) Error() string {
	if e.Status == http.StatusForbidden {
		return "Proxmox says: " + e.Message + "; docs/proxmox.md lists the privileges that Paddock needs"
	}
	return "Proxmox says: " + e.Message
}

// Status returns the HTTP status of an *Error, and otherwise zero.
func Status(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}

// Says reports whether err is an *Error with any of these words. The server
// gives most failures the status 500, so only their text tells them apart.
func Says(err error, words ...string) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && slices.ContainsFunc(words, func(w string) bool { return strings.Contains(strings.ToLower(e.Message), w) })
}

// Missing reports whether err says that the object is not there.
func Missing(err error) bool { return Says(err, "does not exist", "no such", "not found") }

// Exists reports whether err says that the object is there already.
func Exists(err error) bool { return Says(err, "already exist", "already defined", "already used") }

// errAway marks a request that got no answer.
var errAway = errors.New("no answer")

// Away reports whether the server, or the way to it, failed.
func Away(err error) bool { return errors.Is(err, errAway) || Status(err) > http.StatusNotImplemented }

func passing(err error) bool {
	return Away(err) || Says(err, "is locked", "can't lock file", "lock request timeout", "cfs-lock", "could not acquire lock")
}

func (c *Client) unreachable(err error) error {
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && len(bad.UnverifiedCertificates) > 0 {
		sum := strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(bad.UnverifiedCertificates[0].Raw)), " ", ":")
		return fmt.Errorf(`the certificate of %s is not trusted: %w; set PADDOCK_PROXMOX_CA_FILE or, if "pvenode cert info" on the server shows the same, PADDOCK_PROXMOX_FINGERPRINT=%s`,
			c.config.Address, bad.Err, sum)
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return fmt.Errorf("%w from %s: %w", errAway, c.config.Address, err)
}

func (c *Client) refusal(response *http.Response, body []byte) error {
	var said struct {
		Message string
		Errors  map[string]string
	}
	_ = json.Unmarshal(body, &said)
	text := strings.TrimSpace(cmp.Or(said.Message, strings.TrimPrefix(response.Status, strconv.Itoa(response.StatusCode))))
	for _, name := range slices.Sorted(maps.Keys(said.Errors)) {
		text += " " + name + ": " + strings.TrimSpace(said.Errors[name])
	}
	return c.failure(response.StatusCode, text)
}

// failure takes out any secret that the server, or a proxy before it, has echoed.
func (c *Client) failure(status int, text string) error {
	_, token, _ := strings.Cut(c.config.Token, "=")
	for _, secret := range append(slices.Collect(maps.Values(c.config.Headers)), token, c.config.Password) {
		// A shorter one would be found in ordinary words, which callers go by.
		if len(secret) >= 8 {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return &Error{Status: status, Message: termsafe.Line(text)}
}

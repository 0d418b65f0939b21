package pve

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
)

// ticketTTL is how long a ticket is used. The server accepts one for two hours.
const ticketTTL = 90 * time.Minute

// A ticket is the server's answer to a login.
type ticket struct {
	Ticket  string
	CSRF    string `json:"CSRFPreventionToken"`
	NeedTFA Number
	issued  time.Time
}

// A session holds the ticket that all requests share.
type session struct {
	mu      sync.Mutex // held during a login, so that there is one at a time
	current *ticket
}

// A requestFunc builds a request. It is called for each attempt, since sending uses up the body.
type requestFunc func() (*http.Request, error)

func (c *Client) sendAuthenticated(ctx context.Context, out any, build requestFunc) error {
	if c.config.Token != "" {
		return c.sendWithToken(out, build)
	}
	return c.sendWithTicket(ctx, out, build)
}

func (c *Client) sendWithToken(out any, build requestFunc) error {
	request, err := build()
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "PVEAPIToken="+c.config.Token)
	err = c.send(request, out)
	if Status(err) == http.StatusUnauthorized {
		id, _, _ := strings.Cut(c.config.Token, "=")
		return fmt.Errorf("%s refused the API token %s; check its secret, and that it has not expired", c.config.Address, id)
	}
	return err
}

// sendWithTicket sends the request a second time, with a new ticket, if the server refuses the first.
func (c *Client) sendWithTicket(ctx context.Context, out any, build requestFunc) error {
	var refused *ticket
	for {
		t, err := c.validTicket(ctx, refused)
		if err != nil {
			return err
		}
		request, err := build()
		if err != nil {
			return err
		}
		request.Header.Set("Cookie", "PVEAuthCookie="+t.Ticket)
		request.Header.Set("CSRFPreventionToken", t.CSRF)
		err = c.send(request, out)
		if Status(err) != http.StatusUnauthorized || refused != nil {
			return err
		}
		refused = t
	}
}

// validTicket returns a ticket other than the refused one, and logs in if it has none.
func (c *Client) validTicket(ctx context.Context, refused *ticket) (*ticket, error) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	if t := c.session.current; t != nil && t != refused && time.Since(t.issued) < ticketTTL {
		return t, nil
	}
	t, err := c.logIn(ctx)
	if err != nil {
		return nil, err
	}
	c.session.current = t
	return t, nil
}

func (c *Client) logIn(ctx context.Context) (*ticket, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// Round drops the monotonic reading, so the ticket also ages while this machine is suspended.
	t := &ticket{issued: time.Now().Round(0)}
	credentials := Params{"username": c.config.User, "password": c.config.Password}
	request, err := c.newJSONRequest(ctx, http.MethodPost, "/access/ticket", credentials)
	if err != nil {
		return nil, err
	}
	err = c.send(request, t)
	switch {
	case Status(err) == http.StatusUnauthorized:
		return nil, fmt.Errorf("%s refused the password of %s; check it, the user and the realm", c.config.Address, c.config.User)
	case err != nil:
		return nil, err
	case t.NeedTFA != 0:
		return nil, fmt.Errorf("%s asks %s for a second factor; use an API token", c.config.Address, c.config.User)
	}
	return t, nil
}

package proxmox

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"paddock/backend"
	"paddock/backend/proxmox/internal/pve"
)

// passedOn is a server that works, and passes on what a VM's agent says, by the last name of each route.
type passedOn map[string]string

func (p passedOn) RoundTrip(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"data": ` + p[path.Base(r.URL.Path)] + `}`))}, nil
}

// FuzzAgent has a VM's agent say the same for as long as it is asked. That must
// end in bounded output, or as the box's own doing, and never as a fault.
func FuzzAgent(f *testing.F) {
	for _, status := range []string{
		`{"exited": 1, "out-data": "KzAxMjM0NTY3ODkwMTIzNDU2Nzg5"}`, `{"exited": true, "out-data": "=\u001b"}`, `{"exited": 0}`,
		`{"exited": "1", "exitcode": 75, "err-data": "\u001b[2J"}`, `{"exited": "soon"}`, `{"exited": 1, "out-data": 5}`, `[]`,
	} {
		f.Add(`{"pid": 7}`, status)
	}
	f.Add(`{"pid": 1e999}`, `null`)
	f.Fuzz(func(t *testing.T, started, status string) {
		if !json.Valid([]byte(started)) || !json.Valid([]byte(status)) {
			t.Skip("the server writes only JSON")
		}
		synctest.Test(t, func(t *testing.T) {
			routes := passedOn{"exec": started, "exec-status": status, "current": `{"qmpstatus": "running"}`}
			api, err := pve.New(pve.Config{Address: "pve.test", Token: "a@b!c=d", Wrap: func(http.RoundTripper) http.RoundTripper { return routes }})
			must(t, err)
			a := &agent{machine: &machine{server: newServer(&settings{silenceTime: time.Second}, Instance{}, api)}, place: linux}
			const limit = 16
			for range 3 {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				var output []byte
				output, err = a.exchange(ctx, nil, []string{"relay"}, nil, limit)
				if cancel(); len(output) > limit || err != nil && strings.ContainsAny(err.Error(), "\x1b\r\n") {
					t.Errorf("got %q, %q", output, err)
				}
				time.Sleep(time.Second)
			}
			if err != nil && !errors.Is(err, backend.ErrObstructed) {
				t.Errorf("this would become a fault: %v", err)
			}
		})
	})
}

//go:build linux

package server

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"testing"

	"paddock/internal/frontend/api"
	"paddock/internal/testing/tier"
)

func TestCommandsShareAStoredInput(t *testing.T) {
	tier.Declare(t, tier.Quick)
	c := newCheckedClient(t)
	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	_, err := w.Write([]byte("shared"))
	must(t, err)
	must(t, w.Close())

	var stored struct{ ID string }
	must(t, json.Unmarshal(c.call("POST", "/v1/inputs?gunzip=true", compressed.String(), 200, "id"), &stored))
	c.call("POST", "/v1/inputs", "shared", 200, stored.ID)
	c.call("POST", "/v1/inputs?gunzip=true", "this is plain text", 400, "not gzip")
	c.call("POST", "/v1/inputs?gunzip=true", compressed.String()[:compressed.Len()-1], 400, "cannot be read")

	id := c.open(hostImage, "T0").ID
	exec := api.BoxPath(id, "default") + "/exec"
	cat := fmt.Sprintf(`{"args": ["cat"], "stdin_id": %q}`, stored.ID)
	c.call("POST", exec, cat, 200, `"stdout":"shared"`)
	c.call("POST", exec, cat, 200, `"stdout":"shared"`)
	c.call("POST", exec, `{"args": ["cat"], "stdin_id": "other"}`, 404, "no stored input")
	c.call("POST", exec, `{"args": ["cat"], "stdin_id": "other", "stdin": "aGk="}`, 400, "not both")

	c.call("POST", api.SandboxPath(id)+"/keep", "", 200, `"kept":true`)
	c.call("POST", "/v1/release", "", 200, id)
	c.call("POST", exec, cat, 404, "no stored input")
}

func TestStoredInputsAreBounded(t *testing.T) {
	tier.Declare(t, tier.Quick)
	store := inputStore{size: maxStoredInput - 4}
	for range 2 {
		_, err := store.add([]byte("full"))
		must(t, err)
	}
	if _, err := store.add([]byte("x")); err == nil {
		t.Error("the store took more than its limit")
	}
}

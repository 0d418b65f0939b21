package server

import (
	"encoding/json"
	"net/http"

	"paddock"
	"paddock/internal/guest/wire"
	"paddock/internal/run/box"
)

// A queueLine is one line of the response to a request to watch a queue.
type queueLine struct {
	Complete   []string `json:"complete,omitempty"`
	Incomplete bool     `json:"incomplete"`
}

func watchQueue(w http.ResponseWriter, r *http.Request, public *paddock.Box) error {
	query, err := fileQuery(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := &trackingWriter{Writer: w}
	// Only Inspect's plugin has a use for this call, so it is not in the Go API.
	err = (*box.Box)(public).WatchQueue(r.Context(), query.Get("path"), query.Get("user"), func(queue *wire.Queue) error {
		err := json.NewEncoder(out).Encode(queueLine(*queue))
		_ = http.NewResponseController(w).Flush() // a multiplexed response has no buffer, and no Flush
		return err
	})
	if out.written {
		return nil // it is too late for a status, and the next request meets the same error
	}
	return err
}

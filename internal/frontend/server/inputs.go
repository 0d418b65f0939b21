package server

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"sync"

	"paddock/internal/frontend/api"
)

// maxStoredInput bounds all stored inputs together.
const maxStoredInput = 128 << 20

// An inputStore holds in memory the standard inputs that many commands share. Its zero value is empty.
type inputStore struct {
	mu     sync.Mutex
	inputs map[string][]byte
	size   int
}

// add stores data, unless it is there already, and returns its id.
func (s *inputStore) add(data []byte) (string, error) {
	digest := sha256.Sum256(data)
	id := hex.EncodeToString(digest[:])
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, stored := s.inputs[id]; stored {
		return id, nil
	}
	if s.size+len(data) > maxStoredInput {
		return "", invalid("stored inputs may take %d MiB in all; send this one with its command", maxStoredInput>>20)
	}
	if s.inputs == nil {
		s.inputs = map[string][]byte{}
	}
	s.inputs[id] = bytes.Clone(data) // without the spare capacity
	s.size += len(data)
	return id, nil
}

// supply puts the stored input that a request names, if any, in its Stdin. The bytes are shared, and only to be read.
func (s *inputStore) supply(request *api.ExecRequest) error {
	if request.StdinID == "" {
		return nil
	}
	if len(request.Stdin) > 0 {
		return invalid("give stdin or stdin_id, not both")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	data, stored := s.inputs[request.StdinID]
	if !stored {
		return notFound("there is no stored input %q", request.StdinID)
	}
	request.Stdin = data
	return nil
}

func (s *inputStore) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inputs = nil
	s.size = 0
}

// readInput returns the request's body, decompressed if the query asks for that. It stops after more than can be stored.
func readInput(r *http.Request) ([]byte, error) {
	gunzip, err := flag(r.URL.Query(), "gunzip")
	if err != nil {
		return nil, err
	}
	var body io.Reader = r.Body
	if gunzip {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, invalid("the body is not gzip: %v", err)
		}
	}
	data, err := io.ReadAll(io.LimitReader(body, maxStoredInput+1))
	if err != nil {
		return nil, invalid("the body cannot be read: %v", err)
	}
	return data, nil
}

func (s *Server) storeInput(w http.ResponseWriter, r *http.Request) error {
	data, err := readInput(r)
	// A client that is still sending would otherwise see a broken connection in place of an error.
	_, _ = io.Copy(io.Discard, r.Body)
	if err != nil {
		return err
	}
	id, err := s.inputs.add(data)
	if err != nil {
		return err
	}
	return sendJSON(w, map[string]string{"id": id})
}

package server

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
)

// maxJSON leaves room for a command's input.
const maxJSON = 2 << 30

const octets = "application/octet-stream"

func decode(w http.ResponseWriter, r *http.Request, into any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxJSON))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return invalid("the request's body is not what /v1/openapi.yaml describes: %v", err)
	}
	// The server notices a closed connection only once the body has been read.
	_, _ = io.Copy(io.Discard, r.Body)
	return nil
}

func sendJSON(w http.ResponseWriter, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return sendBytes(w, "application/json", data)
}

func sendBytes(w http.ResponseWriter, kind string, data []byte) error {
	w.Header().Set("Content-Type", kind)
	w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	_, _ = w.Write(data)
	return nil
}

// sendNothing sends an empty response if err is nil, and returns err.
func sendNothing(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

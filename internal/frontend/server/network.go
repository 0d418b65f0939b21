package server

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"

	"paddock/internal/frontend/api"
	"paddock/internal/gateway/allowlist"
	"paddock/spec"
)

// addRules adds a request's rules to its spec, so that the default box always gets them.
func addRules(s *spec.Spec, r *api.OpenRequest) error {
	if _, err := allowlist.ParseList(slices.Concat(r.Allow, r.SetupAllow)); err != nil {
		return invalid("%v", err)
	}
	extend(&s.SetupAllow, r.SetupAllow)
	if len(s.Boxes) > 0 && s.Boxes[0].Allow != nil {
		extend(&s.Boxes[0].Allow, r.Allow)
	} else {
		extend(&s.Allow, r.Allow)
	}
	return nil
}

func (s *Server) network(w http.ResponseWriter, r *http.Request) error {
	after, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get("after"), "0"), 10, 64)
	if err != nil {
		return invalid("after must be the sequence number of an event, or 0")
	}
	return s.sendNetwork(w, r, after)
}

func (s *Server) sendNetwork(w http.ResponseWriter, r *http.Request, after uint64) error {
	sandbox, err := s.sandbox(r)
	if err != nil {
		return err
	}
	info, err := sandbox.Network(r.Context(), after)
	if err != nil {
		return err
	}
	return sendJSON(w, info)
}

func (s *Server) setNetwork(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := s.sandbox(r)
	if err != nil {
		return err
	}
	var request api.NetworkRequest
	switch err = decode(w, r, &request); {
	case err != nil:
	case request.Allow != nil && request.Setup == nil:
		err = sandbox.SetAllow(r.Context(), request.Allow, request.Boxes...)
	case request.Setup != nil && request.Allow == nil && request.Boxes == nil:
		err = sandbox.SetSetup(r.Context(), *request.Setup)
	default:
		err = invalid("give either allow, with or without boxes, or setup")
	}
	if err != nil {
		return err
	}
	return s.sendNetwork(w, r, math.MaxUint64)
}

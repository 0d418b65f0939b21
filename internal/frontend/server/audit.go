package server

import "net/http"

func (s *Server) audit(w http.ResponseWriter, _ *http.Request) error {
	return sendJSON(w, s.run.Audit())
}

package server

import "net/http"

func (s *Server) audit(http.ResponseWriter, *http.Request) error { return nil } // TODO(audit)

package server

import "net/http"

func (s *Server) verify(http.ResponseWriter, *http.Request) error { return nil } // TODO(verify)

package server

import (
	"net/http"

	"paddock"
)

func (s *Server) recordTool(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := s.sandbox(r)
	if err != nil {
		return err
	}
	var record paddock.ToolRecord
	if err := decode(w, r, &record); err != nil {
		return err
	}
	return sendNothing(w, sandbox.RecordTool(record))
}

package main

import (
	"fmt"
	"log"
	"slices"
	"sync"
)

var (
	violationsMu sync.Mutex
	violations   = []string{}
)

// recordViolation records a breach of the schema, and returns the record.
func recordViolation(r *request, what any) string {
	text := fmt.Sprintf("VIOLATION %s %s: %v", r.Method, r.URL.Path, what)
	log.Print(text)
	violationsMu.Lock()
	defer violationsMu.Unlock()
	violations = append(violations, text)
	return text
}

func listViolations(*request) (any, error) {
	violationsMu.Lock()
	defer violationsMu.Unlock()
	return slices.Clone(violations), nil
}

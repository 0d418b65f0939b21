package main

import (
	"fmt"
	"log"
	"slices"
	"sync"
)

var (
	violationsLock sync.Mutex
	violations     = []string{}
)

// violation records a breach of the schema, and returns the record.
func violation(r *request, what any) string {
	text := fmt.Sprintf("VIOLATION %s %s: %v", r.Method, r.URL.Path, what)
	log.Print(text)
	violationsLock.Lock()
	defer violationsLock.Unlock()
	violations = append(violations, text)
	return text
}

func listViolations(*request) (any, error) {
	violationsLock.Lock()
	defer violationsLock.Unlock()
	return slices.Clone(violations), nil
}

// Package soak holds a test that runs many samples on a real backend, with
// faults drawn from a seed, and then looks for what they left.
//
//	go test ./internal/testing/soak -run Soak -v -timeout 0 -samples 10000 -seed 0
//
// It uses the embedded backend or, under "lab/run docker", the lab's engine.
package soak

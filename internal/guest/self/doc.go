// Package self manages the guest program's own process. It keeps that process out of the agent's way,
// lets it survive signals and a full process limit, and starts further copies of the program.
package self
